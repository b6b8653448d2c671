"""Workbooks made and read by other people's code."""

import shutil
import subprocess
from pathlib import Path

import openpyxl
import pytest

from conftest import BINARY


def save(path, **sheets):
    """A cell given as a pair is a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row, cells in enumerate(rows, 1):
            for column, cell in enumerate(cells, 1):
                value, shown = cell if isinstance(cell, tuple) else (cell, None)
                written = sheet.cell(row, column, value)
                if shown:
                    written.number_format = shown
    book.save(path)


def edit(path, **cells):
    """Sets cells, which are named as in Site_A2."""
    book = openpyxl.load_workbook(path)
    for place, value in cells.items():
        sheet, cell = place.split("_")
        book[sheet][cell] = value
    book.save(path)


def through_libreoffice(ending, *paths):
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    profile = f"-env:UserInstallation={Path('profile').absolute().as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", ending, "--outdir", "saved", *paths]
    subprocess.run(command, check=True, capture_output=True)
    return [Path("saved", path).with_suffix(f".{ending}") for path in paths]


def lines(data, *flags):
    done = subprocess.run([BINARY, "export", data, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def said(report):
    return "\n".join([report.get("message", ""), *(finding["message"] for finding in report["findings"])])
