import csv
import gzip
import io
import json
import resource
import subprocess
import zipfile
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pytest

from conftest import BINARY, counts, load, samekey
from workbooks import lines, said, save, through_libreoffice

CLEAN = [
    "id,name,born,seen,price,paid",
    "00123,Zoë Müller,1990-03-25,2024-01-01T12:00:00,1234.50,true",
    'A-7,"Ñandú, José",2001-07-04,2024-02-15T18:00:05,0.30,false',
]
CELLS = [
    ["Customers, by hand"],
    [],
    [None, " ID ", "Name", "born", "seen", "price", "paid"],
    [None, (123, "00000"), "Zoë Müller", date(1990, 3, 25), (45292.5, "d/m/yy h:mm"), (1234.5, "#,##0.00"), True],
    [],
    [None, "A-7", "Ñandú, José", date(2001, 7, 4), datetime(2024, 2, 15, 18, 0, 5), (0.1 + 0.2, "0.00"), False],
]


def load_clean():
    Path("clean.csv").write_text("\n".join(CLEAN))
    samekey("load", "clean.csv", "--into", "t", "--key", "id")


@pytest.mark.parametrize("ending", [None, "xlsx", "xls", "ods"])
def test_a_sheet_gives_the_table_of_the_clean_file(ending):
    save("book.xlsx", Notes=[["Ask finance"]], Customers=CELLS)
    book = through_libreoffice(ending, "book.xlsx")[0] if ending else "book.xlsx"
    samekey("load", f"{book}#customers", "--into", "own", "--key", "id")
    assert lines("own")[1:] == CLEAN[1:]
    load_clean()
    assert counts(samekey("load", book, "--into", "t")) == {"unchanged": 2, "rows": 2}
    assert "has the sheets Notes and Customers" in samekey("export", book, "--out", "x.csv", exit=2)["message"]


@pytest.mark.parametrize(
    "spelled",
    [
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: ("Export\nMade by:,Ann\n\n" + text.replace("\n", ",\n,,,,,,\n") + ",").encode(),
        lambda text: ("sep=|\n" + text.replace(",", "|").replace("| J", ", J")).encode(),
    ],
)
def test_text_as_people_save_it_changes_nothing(spelled):
    load_clean()
    Path("saved.csv").write_bytes(spelled("\n".join(CLEAN)))
    assert counts(samekey("load", "saved.csv", "--into", "t")) == {"unchanged": 2, "rows": 2}


def test_every_verb_takes_a_workbook():
    save("book.xlsx", Shops=[["id", "city"], [1, "Oslo"], [2, "Lima"]], Sales=[["no", "shop_id"], [7, 1], [7, 1]])
    assert [table["name"] for table in samekey("discover", "book.xlsx")["tables"]] == ["Shops", "Sales"]
    reference = "shop_id=book.xlsx#Shops(id)"
    assert samekey("check", "book.xlsx#Sales", "--key", "no", "--references", reference, exit=1)["copies"] == 1
    samekey("dedupe", "book.xlsx#Sales", "--key", "no", "--out", "book.xlsx", exit=2)
    samekey("dedupe", "book.xlsx#Sales", "--key", "no", "--out", "clean.xlsx")
    samekey("load", "clean.xlsx", "--into", "t", "--key", "no", "--references", reference)
    assert samekey("delete", "clean.xlsx", "--from", "t")["removed"] == 1


def test_spoiled_cells_are_named_and_marked():
    rows = [
        ["id", "note"],
        ["a", "#REF!"],
        ["b", "=1+1"],
        [1234567890123456789, "x"],
        ["d", "y"],
        ["d", "z"],
        ["e", "ok"],
    ]
    save("book.xlsx", S=rows)
    report = samekey("load", "book.xlsx", "--into", "t", "--key", "id", exit=1)
    for place in ["B2 has #REF!", "B3 has #UNCALCULATED!", "A4 has 1.234", "A5 and book.xlsx#S cell A6"]:
        assert f"book.xlsx#S cell {place}" in said(report)
    assert samekey("load", "book.xlsx", "--into", "t", "--key", "id", "--rejects", "bad.xlsx")["rejected"] == 5
    marked = [cell.coordinate for row in openpyxl.load_workbook("bad.xlsx").active for cell in row if cell.comment]
    assert marked == ["B2", "B3", "A4", "A5", "A6"]


def test_a_formula_is_its_value():
    save("book.xlsx", S=[["id", "twice"], [21, "=A2*2"], ['="0"&A2', "=1/4"]])
    assert lines(through_libreoffice("xlsx", "book.xlsx")[0]) == ["id,twice", "21,42", "021,0.25"]


def test_a_broken_workbook_says_so():
    save("twice.xlsx", S=[[], ["id", "ID"]])
    assert "twice.xlsx#S, row 2: has two columns named" in samekey("check", "twice.xlsx", exit=2)["message"]
    Path("cut.xlsx").write_bytes(Path("twice.xlsx").read_bytes()[:-200])
    assert "cut.xlsx: is damaged or incomplete" in samekey("check", "cut.xlsx", exit=2)["message"]


def test_an_export_survives_libreoffice():
    rows = {
        "id": [7, 1234567890123456789, 9],
        "text": ["=1+1", "", " #N/A\x01_x0041_\nend "],
        "zip": ["02134", "1E5", "#N/A"],
        "float": [0.1 + 0.2, -74.93360137939453, float("nan")],
        "day": [date(1850, 1, 2), date(1900, 2, 28), date(2024, 2, 29)],
        "time": [datetime(2024, 1, 1), datetime(2024, 1, 1, 23, 59, 59), datetime(2024, 1, 1, 1, 2, 3, 456789)],
        "tags": [["a"], [], None],
    }
    load(rows, "--key", "id")
    samekey("export", "t", "--out", "t.xlsx")
    sheet = openpyxl.load_workbook("t.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet[2][:2]] == [("7", "s"), ("=1+1", "s")]
    assert sheet.freeze_panes == "A2" and sheet.column_dimensions["A"].width > 19
    assert sheet["E4"].value == datetime(2024, 2, 29)
    for book in ["t.xlsx", *through_libreoffice("xlsx", "t.xlsx")]:
        assert counts(samekey("load", book, "--into", "t")) == {"unchanged": 3, "rows": 3}


def test_too_many_rows_for_a_sheet():
    load({"id": range(1_048_576)}, "--key", "id")
    assert "too many for a sheet" in samekey("export", "t", "--out", "t.xlsx", exit=2)["message"]
    assert not Path("t.xlsx").exists()


def rezipped(source, target, entry, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == entry else old.read(name))


def test_limits_hold_under_a_memory_cap():
    save("small.xlsx", S=[["id"], ["x"]])
    rezipped("small.xlsx", "bomb.xlsx", "xl/worksheets/sheet1.xml", lambda xml: xml + b" " * (200 << 20))
    save("wide.xlsx", S=[[f"c{at}" for at in range(10_001)]])
    with zipfile.ZipFile("repeated.ods", "w") as book:
        cell = '<table:table-cell table:number-columns-repeated="9000" office:value="1"/>'
        book.writestr("content.xml", f'<table:table-row table:number-rows-repeated="999999">{cell}</table:table-row>')
    Path("bomb.csv.gz").write_bytes(
        gzip.compress(b"id,a\n" + (b"1," + b"x" * 1000 + b"\n") * 1000) + gzip.compress(b"\n" * (1 << 20)) * 4000
    )
    Path("field.csv").write_bytes(b'id,a\n1,"' + b"x" * (130 << 20))
    Path("deep.jsonl").write_text('{"id":1,"a":' + "[" * 100_000 + "]" * 100_000 + "}")
    for name in ["bomb.xlsx", "wide.xlsx", "repeated.ods", "bomb.csv.gz", "field.csv", "deep.jsonl"]:
        done = subprocess.run(
            [BINARY, "load", name, "--into", "t", "--key", "id"],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30)),
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 2 and name in done.stderr and "limit" in done.stderr, done.stderr


def test_csv_spectrum(data):
    pairs = [path for path in (data / "csv-spectrum/csvs").iterdir() if path.stem != "location_coordinates"]
    assert len(pairs) == 11
    for path in pairs:
        written = subprocess.run([BINARY, "export", path], capture_output=True, check=True).stdout.decode()
        expected = json.loads((data / "csv-spectrum/json" / f"{path.stem}.json").read_text())
        assert list(csv.DictReader(io.StringIO(written, newline=""))) == expected, path.name


def test_public_spreadsheets(data):
    folder = data / "spreadsheets"
    for name in ["date.xlsx", "date_1904.xlsx", "date.xls", "date_1904.xls"]:
        assert lines(folder / name) == ["2021-01-01,15", "2021-01-02,16", "255:10:10,17"]
    assert lines(folder / "date.ods")[1:3] == ["2021-01-01T10:10:10,16", "10:10:10,17"]
    assert lines(folder / "header-row.xlsx")[0] == "Columns,Column A,Column B,Column C"
    assert lines(folder / "temperature-in-middle.xlsx") == ["label,value", "celsius,22.2222", "fahrenheit,72"]
    assert lines(folder / "merged_cells.ods") == ["A,B,C", "A,B,C", ",,C"]
    assert lines(folder / "rph.xlsx") == ["課きく\u3000毛こ"]
    for ending in ["xlsx", "xls", "ods"]:
        assert lines(folder / f"any_sheets.{ending}")[:3] == ["1,2", "3,4", "5,6"]
    assert "cell A1: has the error #DIV/0!" in samekey("check", folder / "errors.xlsx", exit=2)["message"]


@pytest.mark.parametrize("ending", ["xlsx", "xls", "ods"])
def test_a_formatted_code_is_one_key_in_every_format(ending):
    codes = {
        "A1200": (1200, '"A"0000'),
        "2024-0007": (7, '"2024-"0000'),
        "R&D-007": (7, '"R&D-"000'),
        "012.345.678-90": (1234567890, r"000\.000\.000\-00"),
        "INV-7": (7, '"INV-"0'),
        "01234-5678": (12345678, r"[<=99999]00000;00000\-0000"),
        "1234": (1234, "#,##0"),
    }
    save("book.xlsx", S=[["id"], *([cell] for cell in codes.values())])
    assert lines(through_libreoffice(ending, "book.xlsx")[0]) == ["id", *codes]
