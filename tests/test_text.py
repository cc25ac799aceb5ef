import bz2
import gzip
import lzma
import pickle
import zipfile

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskcluster as dc
from daskcluster.data.location import Location
from daskcluster.data.options import Options
from daskcluster.data.readers import text
from daskcluster.data.source import joined, pieces

from .support import normal
from .table_routes import assert_rows_equal

VALUES = (normal(400, 3) * [1, 50, 2000]).round(2)
NAMES = ("größe", "b", "c")


def lines(sep=",", decimal=".", header=NAMES, end="\n", rows=VALUES):
    body = [sep.join(str(value).replace(".", decimal) for value in row) for row in rows]
    return "".join(line + end for line in [sep.join(header)] * bool(header) + body)


def rows_of(source, **options):
    data = dc.read(source, **options)
    return np.concatenate(
        [joined(list(pieces(task()))).values for task in data.source.chunks.tasks]
    )


@pytest.fixture(params=[2**24, 700], ids=["whole", "in ranges"])
def file(request, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_RANGE_BYTES", request.param)
    monkeypatch.setattr(text, "_PART_BYTES", request.param // 4)
    monkeypatch.setattr(text, "_HEAD_BYTES", min(request.param * 3, 2**18))

    def write(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


AS_SAVED = {
    "clean": lines(),
    "semicolons and decimal commas": lines(";", ","),
    "tabs": lines("\t"),
    "pipes": lines("|"),
    "spaces": lines("   "),
    "padded": lines(" , "),
    "quoted decimal commas": '"' + lines('","', ",", end='"\n"')[:-1],
    "byte-order mark": "\ufeff" + lines(),
    "Windows": lines(";", ",", end="\r\n").encode("cp1252"),
    "typographic minus signs": lines().replace("-", "\N{MINUS SIGN}"),
    "old Mac": lines(end="\r"),
    "UTF-16": lines("\t", end="\r\n").encode("utf-16"),
    "title": "Sales report\nExported 2020-01-01, by me\n\n" + lines(),
    "padded title": "Sales 2020;;\n;;\n" + lines(";"),
    "separator hint": "sep=;\n" + lines(";"),
    "blank rows": "\n" + lines(end="\n\n"),
    "rows of separators": lines(end="\n,,\n"),
    "trailing separators": lines(end=",\n"),
    "no last line end": lines()[:-1],
    "metadata": "Exported:,2020-01-01\nRows,400\n\n" + lines(),
    "group names": "body,body,other\n" + lines(),
    "units": lines(rows=[["kg", "m/s", "(%)"], *VALUES]),
    "rule of dashes": lines("  ", rows=[["-----"] * 3, *VALUES]),
    "comments": "# from a logger\n" + lines(rows=[*VALUES[:9], ["# restart"], *VALUES[9:]]),
    "commented names": "# " + lines(),
    "commented names and spaces": "# station 4\n# " + lines(" "),
    "tabs and spaces": lines(" \t  "),
    "spaces and decimal commas": lines(" ", ","),
    "footer": lines() + "\nSource: statistics office, 2020\nAll rights reserved\n",
    "padded footer": lines(";") + "* provisional;;\n",
    "code fence": "```csv\n" + lines() + "```\n",
    "row names of R": lines(rows=[[f'"r{i}"', *row] for i, row in enumerate(VALUES)]),
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
def test_files_as_people_save_them(file, content):
    assert_rows_equal(rows_of(file(content)), VALUES)
    assert dc.read(file(content)).feature_names == NAMES


@pytest.mark.parametrize(
    "content", [lines(header=()), lines(";", ",", ()), "Title\n" + lines(header=())], ids=range(3)
)
def test_no_header(file, content):
    assert_array_equal(rows_of(file(content)), VALUES)
    assert dc.read(file(content)).feature_names is None


@pytest.mark.parametrize(
    "header", [("0", "1", "2"), ("2019", "2020", "2021"), ("400", "410", "420")]
)
def test_headers_of_numbers(file, header):
    assert_array_equal(rows_of(file(lines(header=header))), VALUES)


def test_compressed(file):
    plain = lines().encode()
    with zipfile.ZipFile(archive := file(b"", "t.zip"), "w") as opened:
        opened.writestr("t.csv", plain)
    zstd = file(pa.compress(plain, "zstd", asbytes=True), "t.csv.zst")
    for path in (
        file(gzip.compress(plain), "T.CSV.GZ"),
        file(bz2.compress(plain), "t.tsv.bz2"),
        zstd,
        archive,
    ):
        assert_array_equal(rows_of(path), VALUES)


def test_line_breaks_in_quotes(file):
    notes = ['"a\n1,2,3,4\n""b"""' if row > 300 else '5" disk' for row in range(400)]
    content = lines(
        header=(*NAMES, "note"),
        rows=[[*row, note] for row, note in zip(VALUES, notes, strict=True)],
    )
    assert_array_equal(rows_of(file(content)), VALUES)


def test_spellings_of_missing(file):
    spellings = ["", "NA", "n/a", "NULL", "nan", "#N/A", " NA", "-", "gone"]
    path = file(lines() + "".join(f"1.5,{word},2.5\n" for word in spellings))
    assert np.isnan(rows_of(path, na_values="gone")).sum(axis=0).tolist() == [0, 9, 0]
    with pytest.raises(ValueError, match=r"NaN in row 400, column 'b'.*skip"):
        dc.KMeans(2).fit(dc.read(path, na_values="gone"))


@pytest.mark.parametrize("row", [0, 5, 399])
@pytest.mark.parametrize("word", ["oops", "1O5", "4 kg"])
def test_a_stray_word_names_its_line(file, row, word):
    rows = VALUES.tolist()
    rows[row][1] = word
    with pytest.raises(ValueError, match=rf"in line {row + 2}, in the numeric column 'b'"):
        dc.KMeans(2).fit(file(lines(rows=rows)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1,234;5,678\n2,345;6,789\n", "decimal mark or group thousands"),
        ("a;b\n1.234;5.678\n2.345;6.789\n", "decimal mark or group thousands"),
        ('a,b\n1.5,1\n2.25,2\n"2,5",3\n', "'2,5' in line 4"),
        ("store,2022,2023\n", "header=True"),
        ("item,1,2,3\nA,5,3,8\nB,4,4,1\nC,9,0,2\n", "header=True"),
        ("x,y\n1.5,2\n2.5,7\n\nu,v\n1,2\n3,4\n", "another table.*header=4"),
        ("x\n1 200\n12 500\n950\n", "one column with spaces"),
        ("0\n1.25\n0.48\n2.5\n", "header=True"),
        ("450.5,550.5\n0.11,0.12\n0.21,0.22\n0.31,0.32\n", "header=True"),
        ("id body mass height\n1 61.5 170\n2 80.2 182\n", "4 names.*3 fields.*header=False"),
        ("x,y\n0.5,1.5,2.5\n3.5,4.5,5.5\n", "2 names.*3 fields"),
        ("name,age\nAnn,31,4.5\nBob,45,8.5\n", "2 names.*3 fields"),
        ("name,weight, kg,age\nAnn,61.5,31\nBob,80.2,45\n", "4 names.*3 fields"),
        ('x,note\n1.5,a\n2.5,"open\n3.5,b\n4.5,c\n', "quote in line 3"),
        (lines() + "1,2,3,4\n", "4 fields in line 402"),
        ("x\n1,5\n2,25\n3,5\n", "one column with decimal commas"),
        ("0,1,2\n5,3,8\n4,4,1\n", "names or data"),
        ("1.5,oops,2\n" + lines(header=()), "names or data"),
        ("a,b,c\nd,e,f\n" + lines(header=()), "names or data.*header=0.*header=1"),
        (lines() + "1,2\n", "2 fields in line 402"),
        (lines() + lines(), "in line 402"),
        ("a,a\n1.5,2\n", "repeated"),
        ("", "no rows"),
        (lines(header=()).encode() + b"1,2,\xff\n", "encoding=|line 401"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_doubt_gives_a_message(file, content, message):
    with pytest.raises(ValueError, match=message):
        dc.KMeans(1).fit(file(content))


@pytest.mark.parametrize(
    ("content", "header", "row_count"),
    [
        ("0\n1.25\n0.48\n2.5\n", True, 3),
        ("10,25,30\n14,20,35\n7,28,29\n11,22,31\n", True, 3),
        ("10,25,30\n14,20,35\n7,28,29\n11,22,31\n", 0, 3),
        ("0,1\n0.1,0.99\n0.2,0.98\n0.3,0.95\n", False, 4),
    ],
)
def test_model_remembers_whether_a_row_of_numbers_is_the_header(file, content, header, row_count):
    path = file(content)
    model = dc.KMeans(1).fit(dc.read(path, header=header))
    assert np.asarray(model.predict(path)).shape == (row_count,)
    assert model.score(path) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize(("fitted_names", "later_names"), [(NAMES, ()), ((), NAMES)])
def test_remembered_header_keeps_all_rows_of_another_layout(file, fitted_names, later_names):
    model = dc.KMeans(1).fit(dc.read(file(lines(header=fitted_names)), header=bool(fitted_names)))
    later_path = file(lines(header=later_names), "later.csv")
    assert model.score(later_path) == pytest.approx(-model.inertia_)


def test_default_column_names_of_pandas_above_integers_are_a_header(file):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 16, (50, 8)))
    assert_array_equal(rows_of(file(frame.to_csv(index=False))), frame)


SMALL_FILES = {
    "descending years": (
        "country,2023,2022,2021\nA,1.5,1.7,1.9\nB,3.5,3.6,3.1\n",
        {"2023": [1.5, 3.5], "2022": [1.7, 3.6], "2021": [1.9, 3.1]},
    ),
    "years above integers": (
        "country,2000,2005\nA,120,130\nB,340,350\nC,90,95\n",
        {"2000": [120, 340, 90], "2005": [130, 350, 95]},
    ),
    "units below years": (
        "store,2022,2023\n,kg,kg\nA,1.5,1.7\nB,3.5,3.6\n",
        {"2022": [1.5, 3.5], "2023": [1.7, 3.6]},
    ),
    "one year": ("country,2020\nA,1.5\nB,3.5\nC,0.5\n", {"2020": [1.5, 3.5, 0.5]}),
    "years below a group name": (
        ",sales,sales\ncountry,2020,2021\nA,1.5,1.7\nB,3.5,3.6\n",
        {"2020": [1.5, 3.5], "2021": [1.7, 3.6]},
    ),
    "wavelengths": (
        "sample,400.5,402.5,404.5\ns1,0.11,0.12,0.15\ns2,0.21,0.22,0.25\n",
        {"400.5": [0.11, 0.21], "402.5": [0.12, 0.22], "404.5": [0.15, 0.25]},
    ),
    "numbers beside a pandas index": (
        ",450.5,550.5\n0,0.11,0.12\n1,0.21,0.22\n2,0.31,0.32\n",
        {"450.5": [0.11, 0.21, 0.31], "550.5": [0.12, 0.22, 0.32]},
    ),
    "savetxt": ("# x y\n5.1 3.5\n4.9 3.0\n", {"x": [5.1, 4.9], "y": [3.5, 3.0]}),
    "comment of as many words": (
        "# made by logger\n5.1 3.5 1.4\n4.9 3.0 1.3\n",
        {0: [5.1, 4.9], 1: [3.5, 3.0], 2: [1.4, 1.3]},
    ),
    "space in a name": (
        "id  body mass  height\n1  61.5  170\n2  80.2  182\n",
        {"body mass": [61.5, 80.2], "height": [170, 182]},
    ),
    "space in a cell": (
        "city      pop   area\nNew York  8.3   783\nLeeds     0.8   552\n",
        {"pop": [8.3, 0.8], "area": [783, 552]},
    ),
    "quoted row names": (
        '"make" "cyl"\n"1" "ford" 4\n"2" "kia" 6\n"3" "fiat" 4\n',
        {"cyl": [4, 6, 4]},
    ),
    "some short rows": (
        "name,age,note\nAnn,31\nBob,45,late\nCy,28\n",
        {"age": [31, 45, 28]},
    ),
    "only short rows": (
        "id,age,spend,note\n1001,31,4.5\n1002,45,8.5\n",
        {"age": [31, 45], "spend": [4.5, 8.5]},
    ),
    "short rows that omit a feature": (
        "age,bonus,rank\n31,2.5\n45,1.5,3\n28,4.5\n",
        {"age": [31, 45, 28], "bonus": [2.5, 1.5, 4.5], "rank": [np.nan, 3, np.nan]},
    ),
    "first row without numbers": (
        "name,city,a,b\nAnn,Leeds,,\nBob,York,4.5,8.5\nCy,Bath,2.5,3.5\n",
        {"a": [np.nan, 4.5, 2.5], "b": [np.nan, 8.5, 3.5]},
    ),
    "first and last rows without numbers": (
        "name,a,b\nAnn,,\nBob,4.5,8.5\nMary Ann Lee,,\n",
        {"a": [np.nan, 4.5, np.nan], "b": [np.nan, 8.5, np.nan]},
    ),
    "no header and a first row without numbers": (
        "Ann,,\nBob,4.5,8.5\nCy,2.5,3.5\n",
        {1: [np.nan, 4.5, 2.5], 2: [np.nan, 8.5, 3.5]},
    ),
    "dashes as units": (
        "id,age,spend\n,-,-\n101,31,4.5\n102,45,8.5\n",
        {"age": [31, 45], "spend": [4.5, 8.5]},
    ),
    "units in brackets": (
        "station,depth,temp\n,(m),(degC)\nA,5.5,11.2\nB,7.5,10.1\n",
        {"depth": [5.5, 7.5], "temp": [11.2, 10.1]},
    ),
    "dashes as missing values": (
        "x,y\n-,-\n1.5,2\n2.5,-\n",
        {"x": [np.nan, 1.5, 2.5], "y": [np.nan, 2, np.nan]},
    ),
    "dashes as units of all columns": ("x,y\n-,-\n1.5,2\n", {"x": [1.5], "y": [2]}),
    "numbers in metadata": (
        "station,A12,\nlatitude,47.1,\n,,\ntime,t,h\n10:00,1.5,40\n11:00,2.5,44\n",
        {"t": [1.5, 2.5], "h": [40, 44]},
    ),
    "boolean as a name": ("true,pred\n1.5,2\n2.5,7\n", {"true": [1.5, 2.5], "pred": [2, 7]}),
    "empty name": (
        "a,,c\n1.5,2,3\n2.5,7,9\n",
        {"a": [1.5, 2.5], "Unnamed: 1": [2, 7], "c": [3, 9]},
    ),
    "unquoted thousands commas beside pipes": (
        "name|2020|total\nAnn|1.5|9,957.55\nBob|2.5|6,404.83\nCy|0.5|1,340.24\n",
        {"2020": [1.5, 2.5, 0.5], "total": [9957.55, 6404.83, 1340.24]},
    ),
    "doubled tab": (
        "15.2\t14.8\n14.8\t\t14.5\n14.2\t14.0\n",
        {0: [15.2, 14.8, 14.2], 1: [14.8, 14.5, 14.0]},
    ),
    "empty field between tabs": (
        "a\tb\tc\n1.5\t\t3\n2.5\t4\t5\n",
        {"a": [1.5, 2.5], "b": [np.nan, 4], "c": [3, 5]},
    ),
    "spaces, a tab and quotes": (
        '18.0   8\t"alpha one"\n15.0   6\t"beta"\n',
        {0: [18, 15], 1: [8, 6]},
    ),
    "spaces and a tab": (
        "18.0   8\t1.5\n15.0   6\t2.5\n",
        {0: [18, 15], 1: [8, 6], 2: [1.5, 2.5]},
    ),
    "numbers in an address": (
        "12 Main St,Leeds,5.5\n7 Elm Rd,York,6.5\n",
        {2: [5.5, 6.5]},
    ),
    "repeated name of text": ("note,age,note\na,31,b\nc,45,d\n", {"age": [31, 45]}),
    "number sign as a name": ("#,name,hp\n1,a,45\n2,b,60\n3,c,80\n", {"hp": [45, 60, 80]}),
    "one column with a unit": ("weight\n61.5 kg\n80.2 kg\n", {"weight": [61.5, 80.2]}),
    "field of 200 kB": (f'x,shape\n1.5,"{"a," * 100_000}"\n2.5,b\n', {"x": [1.5, 2.5]}),
}


@pytest.mark.parametrize(("content", "columns"), SMALL_FILES.values(), ids=SMALL_FILES)
def test_small_files_give_their_names_and_rows(tmp_path, content, columns):
    (tmp_path / "t.txt").write_text(content)
    names = tuple(name for name in columns if isinstance(name, str))
    assert dc.read(tmp_path / "t.txt").feature_names == (names or None)
    assert_rows_equal(rows_of(tmp_path / "t.txt"), pd.DataFrame(columns))


@pytest.mark.parametrize("separator", [";", "\t"])
def test_late_ambiguous_number_is_an_error(file, separator):
    path = file(f"a{separator}b\n" + f"7{separator}950\n" * 2000 + f"8{separator}1.200\n")
    with pytest.raises(ValueError, match=r"'1\.200' in line 2002.*thousands="):
        rows_of(path)
    assert rows_of(path, thousands=".")[-1].tolist() == [8, 1200]


def test_numbers_in_the_middle_of_an_empty_column_are_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_RANGE_BYTES", 4000)
    empty_rows = "1.5,\n" * 3000
    (tmp_path / "t.csv").write_text(f"x,late\n{empty_rows}2.5,a note\n{empty_rows}")
    assert rows_of(tmp_path / "t.csv").shape == (6001, 1)
    (tmp_path / "t.csv").write_text(f"x,late\n{empty_rows}2.5,7.5\n{empty_rows}")
    with pytest.raises(ValueError, match=r"'late' .* empty in the sampled rows"):
        rows_of(tmp_path / "t.csv")


@pytest.mark.parametrize("end", ["", "\n,,\n", "Source: survey\n"])
def test_totals_row_is_skipped_in_any_range(file, end):
    path = file(lines(rows=[*abs(VALUES), abs(VALUES).sum(axis=0).round()]) + end)
    with pytest.warns(UserWarning, match=r"last row of .*t\.csv holds the totals"):
        model = dc.KMeans(1).fit(path)
    assert model.n_skipped_ == 1
    assert_allclose(model.cluster_centers_[0], abs(VALUES).mean(axis=0))


@pytest.mark.filterwarnings("ignore:The last row")
def test_totals_row_is_skipped_when_parsed_rows_go_to_disk(file):
    path = file(lines(rows=[*abs(VALUES), abs(VALUES).sum(axis=0)]))
    assert dc.KMeans(1).fit(dc.read(path, cache=False)).n_skipped_ == 1


@pytest.mark.filterwarnings("ignore:The last row")
def test_totals_of_each_file_and_of_all_files_are_skipped(file, tmp_path):
    first, second = abs(VALUES[:200]), abs(VALUES[200:])
    file(lines(rows=[*first, first.sum(axis=0)]), "1.csv")
    file(lines(rows=[*second, second.sum(axis=0)]), "2.csv")
    assert dc.KMeans(1).fit(tmp_path).n_skipped_ == 2
    file(lines(rows=first), "1.csv")
    file(lines(rows=[*second, abs(VALUES).sum(axis=0)]), "2.csv")
    assert dc.KMeans(1).fit(tmp_path).n_skipped_ == 1


@pytest.mark.parametrize(
    "last_row", [2 * abs(VALUES).sum(axis=0), [1, 2, abs(VALUES).sum(axis=0)[2]]]
)
def test_outlier_or_unlabeled_sum_of_one_column_is_data(file, last_row):
    rows = [*abs(VALUES), last_row]
    assert_rows_equal(rows_of(file(lines(rows=rows))), rows)


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_highly_compressed_files_are_parsed_in_short_ranges(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(text, "_RANGE_BYTES", 2**18)
    monkeypatch.setattr(text, "_MAX_TASK_BYTES", 2**20)
    for name, row_count in (("1", 10), ("2", 200_000), ("3", 200_000)):
        content = b"a,b\n" + b"1.5,2\n7.5,3\n" * (row_count // 2)
        (tmp_path / f"{name}.csv.{suffix}").write_bytes(COMPRESSORS[suffix](content))
    row_counts = [len(task().values) for task in dc.read(tmp_path).source.chunks.tasks]
    assert sum(row_counts) == 400_010
    assert max(row_counts) < 20_000


def test_highly_compressed_file_on_a_cluster(tmp_path, monkeypatch, two_workers):
    monkeypatch.setattr(text, "_MAX_TASK_BYTES", 2**20)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"a,b\n" + b"1.5,2\n7.5,3\n" * 100_000))
    with dask.config.set(scheduler=two_workers):
        model = dc.KMeans(2, random_state=0).fit(tmp_path / "t.csv.gz")
        counts = model.write_labels(tmp_path / "t.csv.gz", tmp_path / "labels.parquet")
    assert counts.tolist() == [100_000, 100_000, 0]


def test_unpickled_dataset_has_all_rows(file):
    data = pickle.loads(pickle.dumps(dc.read(file(lines()))))
    assert dc.KMeans(1).fit(data).cluster_sizes_.tolist() == [len(VALUES)]


def test_compression_is_detected_without_a_suffix(tmp_path):
    (tmp_path / "rows").write_bytes(gzip.compress(lines().encode()))
    source = text.open_files([Location.of(tmp_path / "rows")], Options())
    assert_rows_equal(source.chunks.tasks[0]().values, VALUES)


def test_options_settle_doubt(file):
    assert rows_of(file("a;b\n1,234;5,678\n"), decimal=",").tolist() == [[1.234, 5.678]]
    assert rows_of(file("x\n1,5\n2,25\n"), sep=";", decimal=",").tolist() == [[1.5], [2.25]]
    assert len(rows_of(file("0,1,2\n5,3,8\n4,4,1\n"), header=True)) == 2
    assert len(rows_of(file("0,1,2\n5,3,8\n4,4,1\n"), header=False)) == 3
    assert rows_of(file("a,b\nc,d\n1.5,2\n"), header=0).tolist() == [[1.5, 2]]
    assert rows_of(file("x\n1 200\n950\n"), sep=";").tolist() == [[1200], [950]]
    assert rows_of(file("x,y\n1.5,2\n\nu,v\nm,s\n3,4\n"), header=3).tolist() == [[3, 4]]
    assert rows_of(file("a b c\n1.5 2\n"), header=False).tolist() == [[1.5, 2]]
    assert dc.read(file("a,b\nkg,m\n1.5,2\n"), header=1).feature_names == ("kg", "m")
    assert dc.read(file(lines(header="яюэ").encode("cp1251")), encoding="cp1251").feature_names == (
        *"яюэ",
    )


def test_c11_a_late_fraction(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_RANGE_BYTES", 64_000)
    (tmp_path / "t.csv").write_text("1\n" * 100_000 + "2.5\n")
    model = dc.KMeans(2, random_state=0).fit(tmp_path / "t.csv")
    assert sorted(model.cluster_centers_[:, 0]) == [1, 2.5]
    assert model.cluster_sizes_.sum() == 100_001


def test_booleans_are_features(file):
    frame = pd.DataFrame({"a": [0.5, 1.5, 2.5], "flag": [True, False, True]})
    assert_array_equal(rows_of(file(frame.to_csv(index=False))), frame.astype(float))


def test_several_files_are_matched_by_name(file, tmp_path):
    file(lines(rows=VALUES[:200]), "part-2.csv")
    file(lines(header=NAMES[::-1], rows=VALUES[200:, ::-1]), "part-10.csv")
    file(lines(rows=[]), "part-11.csv")
    file("", "part-0.csv")
    assert_array_equal(rows_of(tmp_path), VALUES)
    file(lines(header="xyz"), "part-12.csv")
    with pytest.raises(ValueError, match=r"part-12\.csv differ"):
        rows_of(tmp_path)


@pytest.mark.parametrize("limit", ["1GB", "8kB"])
def test_text_is_parsed_once_in_a_fit(file, tmp_path, monkeypatch, limit):
    parsed, parse = [], text.TextFile.parse
    monkeypatch.setattr(
        text.TextFile, "parse", lambda *given: parsed.append(given[2]) or parse(*given)
    )
    (tmp_path / "scratch").mkdir()
    with dask.config.set(
        {"daskcluster.memory-limit": limit, "temporary-directory": str(tmp_path / "scratch")}
    ):
        model = dc.KMeans(4, init=VALUES[:4], standardize=True).fit(file(lines()))
    assert len(parsed) == len(set(parsed))
    assert_allclose(
        model.inertia_, dc.KMeans(4, init=VALUES[:4], standardize=True).fit(VALUES).inertia_
    )
    assert not list((tmp_path / "scratch").iterdir())
