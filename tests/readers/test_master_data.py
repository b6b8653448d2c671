import shutil
from datetime import date, time
from pathlib import Path

import openpyxl
import pytest

from conftest import counts, read_by_all, samekey
from workbooks import edit, lines, said, save, through_libreoffice

SITES = [["_opKey + _opSite.Name", "_opSite.City"], ["North", "Oslo"], ["South", "Lima"]]
SOURCES = [
    ["_OPKEY + _opsourceform.Meter.Ids.Code + _opSource.Name", "_opSite.Key", "_opSource.Power"],
    [(7, "000"), "North", 1.5],
    ["M2", "South", 2],
]


def upload(book="book.xlsx", *flags, exit=0):
    return samekey("load", book, "--into", "md", *flags, exit=exit)


def attached():
    sites = {site["_durable_key"]: site for site in read_by_all("md/site", "Name").to_dicts()}
    sources = read_by_all("md/source", "Name").to_dicts()
    return {source["Name"]: sites[source["site_durable_key"]]["City"] for source in sources}


@pytest.fixture
def loaded():
    save("book.xlsx", Meters=SOURCES, Places=SITES, Users=[["_opKey + _opUser.Name"], ["ann@example.org"]])
    assert list(upload()["tables"]) == ["site", "source", "user"]
    samekey("export", "md", "--out", "out.xlsx")


def test_each_type_is_a_table(loaded):
    assert lines("md/source") == [
        "Meter.Ids.Code,Name,site_durable_key,Power,_durable_key",
        "007,007,1,1.5,1",
        "M2,M2,2,2,2",
    ]
    for book in ["book.xlsx", "out.xlsx", *through_libreoffice("xlsx", "out.xlsx")]:
        assert counts(upload(book)) == {"unchanged": 5, "rows": 5}
    samekey("check", "md/source")


def test_a_swap_keeps_ids_and_children(loaded):
    edit("out.xlsx", Site_A2="South", Site_A3="North", Source_A2="M1")
    assert counts(upload("out.xlsx")) == {"updated": 3, "unchanged": 2, "rows": 5}
    assert counts(upload("out.xlsx")) == {"unchanged": 5, "rows": 5}
    assert sorted(lines("md/site")[1:]) == ["North,Lima,2", "South,Oslo,1"]
    assert attached() == {"M1": "Oslo", "M2": "Lima"}
    assert "M1,M1,1,1.5,1" in lines("md/source")


def test_an_edited_parent_key_moves_the_child(loaded):
    edit("out.xlsx", Site_A2="Far north", Site_A4="North", Site_B4="Umeå", Source_B3="North")
    assert counts(upload("out.xlsx")) == {"inserted": 1, "updated": 2, "unchanged": 3, "rows": 6}
    assert attached() == {"007": "Oslo", "M2": "Umeå"}
    assert counts(upload("out.xlsx")) == {"unchanged": 6, "rows": 6}


def test_a_key_is_never_taken_from_another_entity(loaded):
    save("book.xlsx", S=[["_opKey + _opSite.Name", "_durable_key"], ["South", 1]])
    assert "another site already has this Name" in said(upload(exit=1))
    save("book.xlsx", S=[["_opKey + _opSite.Name", "_durable_key"], ["A", 1], ["B", 1], ["C", 9]])
    assert [finding["code"] for finding in upload(exit=1)["findings"]] == ["collision", "orphan"]


def test_an_id_is_never_recycled(loaded):
    Path("gone.csv").write_text("Name\nM2\n")
    samekey("delete", "gone.csv", "--from", "md/source")
    assert "no source has this id" in said(upload("out.xlsx", exit=1))
    upload("book.xlsx", "--allow", "replay")
    assert "M2,M2,2,2,3" in lines("md/source")


def test_every_sheet_is_checked_before_any_is_written():
    save("book.xlsx", Sites=SITES, Sources=[*SOURCES, ["M3", "West", 3], ["M2", "South", 9]])
    message = said(upload(exit=1))
    for place in ["A3 has M2", "A5 has M2", "B4 has West"]:
        assert f"book.xlsx#Sources cell {place}" in message
    assert not Path("md").exists()


def test_running_again_finishes_an_upload(loaded):
    shutil.copytree("md/source", "source")
    edit("out.xlsx", Site_A2="South", Site_A3="North", Source_C2=9.5)
    upload("out.xlsx")
    whole = lines("md/source")
    shutil.rmtree("md/source")
    shutil.move("source", "md/source")
    assert counts(upload("out.xlsx")) == {"updated": 1, "unchanged": 4, "rows": 5}
    assert lines("md/source") == whole


def test_rejects_are_marked_and_load_once_corrected():
    save("book.xlsx", Sites=[*SITES, ["West", "#N/A"]], Sources=[*SOURCES, ["M3", "West", 3]])
    assert counts(upload("book.xlsx", "--rejects", "bad.xlsx")) == {"inserted": 4, "rejected": 2, "rows": 4}
    bad = openpyxl.load_workbook("bad.xlsx")
    assert "spreadsheet's error" in bad["Sites"]["B2"].comment.text
    assert bad["Sources"]["B2"].comment.text == "no site has this key"
    assert bad["Sources"]["B2"].fill.fgColor.rgb != bad["Sources"]["A2"].fill.fgColor.rgb
    edit("bad.xlsx", Sites_B2="Cork")
    upload("bad.xlsx")
    assert attached()["M3"] == "Cork"


def test_a_rejected_half_of_a_swap_stops_the_other(loaded):
    edit("out.xlsx", Site_A2="South", Site_A3="North", Site_B3="#REF!")
    assert upload("out.xlsx", "--rejects", "bad.xlsx")["rejected"] == 2
    assert sorted(lines("md/site")[1:]) == ["North,Oslo,1", "South,Lima,2"]


def test_dated_versions_follow_the_documented_order():
    header = ["_opKey + _opSite.Name", "_opSite.City", "START_DATE", "start_time", "END_DATE"]
    rows = [
        ["A", "wins", date(2024, 5, 1), time(10, 0)],
        ["A", "earlier", date(2024, 5, 1), time(9, 0), date(2030, 1, 1)],
        ["A", "undated"],
        ["B", "wins", None, None, "31/01/2025"],
        ["B", "ended", None, None, "01/12/2024"],
    ]
    save("book.xlsx", Sites=[header, *rows])
    assert counts(upload()) == {"inserted": 2, "superseded": 3, "rows": 2}
    assert lines("md/site")[1:] == ["A,wins,1", "B,wins,2"]


def test_several_properties_must_agree():
    save("book.xlsx", S=[["_opKey + _opSource.Name", "_opSource.Serial"], ["A", "B"], ["B", "C"], ["D"]])
    upload()
    both = "_opKey + _opSource.Name + _opSource.Serial"
    save("book.xlsx", S=[[both], ["B"]])
    assert "Name and Serial do not agree" in said(upload(exit=1))
    save("book.xlsx", S=[[both], ["D"]])
    assert counts(upload()) == {"updated": 1, "rows": 3}
    save("book.xlsx", S=[["_opKey + _opSource.Serial", "_opSource.Name"], ["C", "renamed"]])
    upload()
    assert sorted(lines("md/source")[1:]) == ["A,B,1", "D,D,3", "renamed,C,2"]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (["_opKey + _opSource.Ean[0]", "_opSource.Ean[1]"], "cell A1: the business key would be only a part of Ean"),
        (["_opKey", "_opSource.Name"], "cell A1: _opKey alone"),
        (["_opKey + _opSource.Name", "_opKey + _opSource.Ean"], "cell B1: is the second column"),
        (["_opSource.Name"], "no column of this sheet has _opKey"),
    ],
)
def test_markers_that_cannot_work_are_refused(header, cause):
    save("book.xlsx", S=[header, ["a", "b"]])
    assert cause in upload(exit=2)["message"]


def test_a_template_maps_the_datas_own_names():
    def template(mode):
        save(
            "template.xlsx",
            Sites=[["LOC", "TOWN"], SITES[0], ["a reminder"]],
            Meters=[
                ["MTR", "LOC", "E1", "E2", "KIND"],
                ["_opKey + _opSource.Name", "_opSite.Key", "_opSource.Ean[9]", "_opSource.Ean[2]", "_opSource.Type"],
            ],
            Config=[["Key", "Value"], ["SiteSheetName", "Shops"], ["ProcessingMode", mode]],
            Mappings=[
                ["SheetName", "Field", "Operation", "MapTo"],
                ["Shops", "_opSite.TypeId", "Force", 15],
                ["Meters", "_opSource.Type", "Convert", "GAS = 2, Water = 3"],
            ],
        )
        return ("book.xlsx", "--template", "template.xlsx")

    meters = [["kind", "e2", "e1", "loc", "mtr"], ["Gas", "a", "b", "North", "M1"]]
    save("book.xlsx", Shops=[["town", "extra", "loc"], ["Oslo", "x", "North"]], Meters=meters)
    upload(*template("Whatif"))
    assert not Path("md").exists()
    upload(*template("All"))
    assert lines("md/site") == ["City,Name,TypeId,_durable_key", "Oslo,North,15,1"]
    assert lines("md/source")[1:] == ["2,a b,1,M1,1"]
    save("book.xlsx", Shops=[["town", "loc"], ["Bergen", "North"], ["Lima", "South"]])
    assert counts(upload(*template("Create"))) == {"inserted": 1, "stale": 1, "rows": 2}
    save("book.xlsx", Shops=[["loc"], ["North"]])
    assert "names the column `TOWN`" in upload(*template("All"), exit=2)["message"]


def test_the_ids_of_another_folder_mean_nothing(loaded):
    save("other.xlsx", S=[SITES[0], ["Paris", "Paris"], ["South", "Nice"]])
    samekey("load", "other.xlsx", "--into", "other")
    samekey("load", "out.xlsx", "--into", "other")
    assert sorted(lines("other/site")[1:]) == ["North,Oslo,3", "Paris,Paris,1", "South,Lima,2"]
    assert lines("other/source")[1:] == ["007,007,3,1.5,1", "M2,M2,2,2,2"]


def test_a_number_cell_stays_a_number_through_rejects():
    rows = [["A", 1.234, "#N/A"], ["B", "1.200", "x"], ["C", "2,5", "y"]]
    save("book.xlsx", S=[["_opKey + _opSite.Name", "_opSite.Area", "_opSite.City"], *rows])
    upload("book.xlsx", "--decimal", "comma", "--rejects", "bad.xlsx")
    edit("bad.xlsx", S_C2="z")
    upload("bad.xlsx", "--decimal", "comma")
    assert [line.split(",")[1] for line in sorted(lines("md/site")[1:])] == ["1.234", "1200", "2.5"]
