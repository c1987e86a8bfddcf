import csv
import io
import random
import zipfile
from datetime import time, timedelta

import openpyxl
import pytest

from surgphase.core import tables
from surgphase.core.tables import FileError, csv_text, find_header, read_rows


def cells(path):
    return [row.cells for row in read_rows(path)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("separator", "newline"), [(";", "\r\n"), ("\t", "\n"), ("|", "\r")])
def test_separators_and_encodings(tmp_path, encoding, separator, newline):
    rows = [["Phases, by hand"], [], ["start", "phase"], ["", ""], *[["0,5", "É"]] * 3000]
    path = tmp_path / "a.csv"
    path.write_bytes(newline.join(map(separator.join, rows)).encode(encoding))
    table = find_header(read_rows(path), "PHASE", "Start")
    assert table.header.line == 3
    assert table.rows[0] == (5, ["0,5", "É"])
    assert table.column("label", "phase") == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["É", "ÉTÉ", "ÄÖÜ", "ação", "Œil", "Schließen", "胆囊"])
@pytest.mark.parametrize("layout", ["0,{0}", "{0};0;5\r\n{0};5;9", "10\t{0}\n" * 300], ids=len)
def test_accents_survive(tmp_path, encoding, name, layout):
    data = layout.format(name).encode(encoding, errors="replace")
    (tmp_path / "a.csv").write_bytes(data)
    assert tables.read_text(tmp_path / "a.csv") == data.decode(encoding)


def test_one_column_is_not_split_at_spaces(tmp_path):
    (tmp_path / "a.csv").write_text("video\ncase 1\ncase 2\n")
    assert cells(tmp_path / "a.csv") == [["video"], ["case 1"], ["case 2"]]


def test_an_open_quotation_mark_does_not_swallow_rows(tmp_path):
    (tmp_path / "a.csv").write_text('a,b\n1,"two\nlines"\n2,"open\n3,lost\n')
    with pytest.raises(FileError, match="line 4"):
        read_rows(tmp_path / "a.csv")


def test_text_is_never_a_formula_and_reads_back(tmp_path):
    rng = random.Random(0)
    texts = ["".join(rng.choices("=+-@';,\"a ", k=rng.randint(1, 5))).strip() for _ in range(500)]
    text = csv_text(["name", "number"], [[each, -1] for each in texts])
    for name, number in list(csv.reader(io.StringIO(text)))[1:]:
        assert not any(part.strip().startswith(tuple("=+-@")) for part in name.split(";"))
        assert number == "-1"
    (tmp_path / "a.csv").write_text(text)
    assert [name for name, _ in cells(tmp_path / "a.csv")[1:]] == texts


def test_time_cells_read_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append([time(0, 1, 30, 500000), timedelta(hours=25), time(12, 30), 7, None, "x"])
    book.active["C1"].number_format = "h:mm"
    book.save(tmp_path / "a.xlsx")
    assert cells(tmp_path / "a.xlsx") == [["0:01:30.500", "25:00:00.000", "12:30", "7", "", "x"]]


def test_limits_and_damage(tmp_path):
    with (tmp_path / "big.csv").open("wb") as big:
        big.truncate(tables.MAX_BYTES + 1)
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as z:
        z.write(tmp_path / "big.csv", "sheet.xml")
    (tmp_path / "text.xlsx").write_text("start,end")
    (tmp_path / "binary.csv").write_bytes(bytes(range(256)))
    causes = {"big.csv": "64 MB", "packed.xlsx": "64 MB", "text.xlsx": "not a workbook"}
    for name, cause in (causes | {"binary.csv": "not text", "absent.csv": "not a file"}).items():
        with pytest.raises(FileError, match=f"{name}: .*{cause}"):
            read_rows(tmp_path / name)


@pytest.mark.parametrize(
    ("part", "old", "new"),
    [
        ("xl/worksheets/sheet1.xml", b"</row>", b""),
        ("xl/worksheets/sheet1.xml", b'r="A1"', b'r="?"'),
        ("xl/workbook.xml", b'sheetId="1"', b'sheetId="one"'),
        ("xl/workbook.xml", b'r:id="rId1"', b'r:id="rId9"'),
        ("[Content_Types].xml", b"sheet.main", b"other"),
    ],
)
def test_a_workbook_with_a_damaged_part_is_blamed(tmp_path, part, old, new):
    book = openpyxl.Workbook()
    book.active.append(["start"])
    book.save(whole := io.BytesIO())
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            copy.writestr(name, data.replace(old, new) if name == part else data)
    with pytest.raises(FileError, match="it is damaged"):
        read_rows(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("loader", "error"),
    [(lambda file: None, TypeError), (lambda file, **_: file.gone, AttributeError)],
    ids=["another signature", "a fault inside"],
)
def test_a_sound_workbook_is_not_blamed_for_the_library(tmp_path, monkeypatch, loader, error):
    openpyxl.Workbook().save(tmp_path / "a.xlsx")
    monkeypatch.setattr(openpyxl, "load_workbook", loader)
    with pytest.raises(error):
        read_rows(tmp_path / "a.xlsx")
