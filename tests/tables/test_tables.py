"""Shapes files and replay tables: the same values however they were saved, or a named line."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import MAX_SIDE, Shape
from fleetsearch.tables import sheet
from fleetsearch.tables.cells import parse_size, parse_time
from fleetsearch.tables.result_files import SUFFIXES, write_table
from fleetsearch.tables.shape_files import read_products, read_replay_table

SHAPES = [Shape(4096, 11008, 128), Shape(1, 2, 3)]


def read_shapes(*arguments, **options):
    return [product.shape for product in read_products(*arguments, **options).products]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def save(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffK;Layer;M;N\r\n128;up;4096;11008\r\n;;;\r\n3;down;1;2\r\n",
        "```csv\nlayer,m,n,k\nup,4096,11008,128\ndown,1,2,3\nTotal,4097,11010,131\n```\n",
        "m,n,k\r4096,11008,128\r1,2,3",
        "Sizes by m n k,,\n\n m , n , k \n 4096 , 11008 , 128 \n\n1,2,3,,\n",
        'sep=;\n"m";"n";"k"\n"4.096";"11.008";"128,00"\n1;2;3\n',
        'm,n,k\n"4,096","11,008.00",128.0\n1,2,3\n',
        "m\tn\tk\n4\u202f096\t11'008\t1.28E+02\n1\t2\t3\n",
        "# m,n,k\n4.096000e+03,1.100800e+04,1.280000e+02\n# the smallest, by far, of all\n1,2,3\n",
        "# columns: name, m, n, k\nk,n,m\n128,11008,4096\n3,2,1\n",
        "m,n,k\n4096,11008,128\n\ufeffm,n,k\n1,2,3\n",
        'm,n,k,note\n4096,11008,128,"two\nlines; 5"" wide"\n1,2,3\n',
        "| m | n | k |\n|--:|--:|--:|\n| 4096 | 11008 | 128 |\n| 1 | 2 | 3 |\n",
        "   m      n    k\n4096  11008  128\n   1      2    3 \n",
        "M (tokens),N [features],K (hidden)\n4096,11008,128\n1,2,3\n",
        " m n k  time (usec)  rate [GB/s]\n4096 11008 128 5 6\n1 2 3 5 6\n",
        "Run 1 of 2\nm n k\n4096 11008 128\nRun 2 of 2\nm n k\n1 2 3\n",
        "Page 1\nm,n,k\n4096,11008,128\nPage 2\n1,2,3\n",
        "Attention\nm,n,k\n4096,11008,128\n\nMLP\nk,name,n,m\n3,down,2,1\n",
        "m,n,k\n4096,11008,128\n\nw,h,c\n30,30,3\n\nm,n,k\n1,2,3\n\nMeasured in May\n",
        "m,n,k,command\n4096,11008,128,hipblaslt-bench -m 1 -n 1 -k 1\n1,2,3,\n",
        "name,m,n,k\nGröße,4096,11008,128\n,1,2,3\n".encode("cp1252"),
    ],
)
def test_shapes_read_the_same_however_they_were_saved(saved, text):
    assert read_shapes(saved(text)) == SHAPES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\n\nm,n,k\n1,2,3\n\n1,x,3\n", "line 6: n is 'x', not a whole number"),
        ('m,n,k,note\n1,2,3,"a\nb"\n1,2\n', "line 4: k is empty"),
        ("m,n,k\n0,2,3\n", "line 2: m is '0'"),
        ("m,n,k\n-4,2,3\n", "line 2: m is '-4'"),
        ("m,n,k\n12.5,2,3\n", "line 2: m is '12.5'"),
        ("m,n,k\n#REF!,2,3\n", "line 2: m is '#REF!'"),
        ("m,n,k\n1e999,2,3\n", "line 2: m is '1e999'"),
        (f"m,n,k\n{'9' * 5000},2,3\n", "line 2: m is '999"),
        ("m,n,k\n1.02E+03,2,3\n", "line 2: .* may have been rounded"),
        ("m;n;k\n32.000;2;3\n", "line 2: .* two ways"),
        ("m,n,k\n4.096,2,3\n", "line 2: .* two ways"),
        ("m,n,k\n8,192,2,3\n", "line 2: 4 cells, under a header of 3"),
        ("m,n,k,note\n4,096,2,3\n", "line 2: .* without commas"),
        ("name m n k layers\n1 2 3 4\n", "line 2: 4 cells, under a header of 5"),
        ('m,n,k,note\n1,2,3,"open\n4,5,6,\n', "line 2: a quotation mark"),
        ("m,n,k,M\n1,2,3,4\n", "line 1: more than one column is named m"),
        ("name,m,n,k\nup,1,2,3\ndown,,,\nout,4,5,6\n", "line 3: m is empty"),
        ("m,n,k\n1,2,3\nx,y,z\n4,5,6\n", "line 3: m is 'x'"),
        ("m,n,k\n1,2,3\n\nLater\n4,5,6\n", "line 4: m is 'Later'"),
        ("m,n,k\n1,2,3\n4,,\nm,n,k\n", "line 3: n is empty"),
        ("m (thousands),n,k\n1,2,3\n", "no column named m"),
        ("m,n,k,dtype\n1,2,3,int4\n", "line 2: dtype is 'int4', not a type"),
        ("m,n,k,layout\n1,2,3,row\n", "line 2: layout is 'row'"),
        ("m,n,k,batch\n1,2,3,0\n", "line 2: batch is '0'"),
        ("m,n,k,trans_a\n1,2,3,2\n", "line 2: trans a is '2'"),
        ("m,n,k,layout,trans_a,trans_b\n1,2,3,nt,T,N\n", "line 2: its layout contradicts"),
        ("m,n,k,a_type,b_type\n1,2,3,fp8,bf16\n", "line 2: A and B have different types"),
        ("m,n\n1,2\n", "no column named k"),
        ("1,2,3\n", "needs a header"),
        ("", "needs a header"),
        ("m,n,k\n1,2,3\n".encode("utf-16"), "UTF-8"),
        ("m,n,k\n\n", "no shapes"),
    ],
)
def test_bad_shapes_are_refused_with_their_line(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_shapes(saved(text))


def test_a_replay_table_keeps_its_labels_and_skips_rows_with_no_time(saved):
    text = "M;N;K;Seconds;dtype;layout\n1;2;3;1,5E-05;float16;TN\n4;5;6;;fp8;nt\n7;8;9;1,250;;\n"
    recording = read_replay_table(saved(text))
    assert recording.rows.tolist() == [[1, 2, 3, 1.5e-5], [7, 8, 9, 1.25]]
    assert (recording.named("dtype", None), recording.named("layout", "tn")) == ("fp16", "tn")
    with pytest.raises(InputError, match="--dtype bf16: the table's times are for fp16"):
        recording.named("dtype", "bf16")


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("backend", "numba", "cublas"),
        ("dtype", "bf16", "fp8"),
        ("layout", "nt", "nn"),
        ("model", "H100", "A100"),
        ("timing", "burst", "sustained"),
    ],
)
def test_a_replay_table_may_not_mix_different_things(saved, column, first, second):
    text = f"m,n,k,seconds,{column}\n1,2,3,1,{first}\n2,2,3,1,{first}\n1,2,3,2,{second}\n"
    with pytest.raises(InputError, match=f"line 4: {column} is"):
        read_replay_table(saved(text))


def test_a_replay_table_heeds_units_and_transposes_and_refuses_batches(saved):
    recording = read_replay_table(saved("m n k a_t b_t time (usec)\n1 2 3 1 0 25\n"))
    assert (recording.rows.tolist(), recording.layout) == ([[1, 2, 3, pytest.approx(25e-6)]], "tn")
    with pytest.raises(InputError, match="line 3: batch is 4"):
        read_replay_table(saved("m,n,k,batch,seconds\n1,2,3,1,1\n1,2,3,4,1\n"))
    with pytest.raises(InputError, match="no column named seconds"):
        read_replay_table(saved("m,n,k,time\n1,2,3,1\n"))


@pytest.mark.parametrize("cell", ["0", "-1", "nan", "inf", "1e999", "5 ms", "1_0", '"1,250"'])
def test_a_senseless_time_is_refused(saved, cell):
    with pytest.raises(InputError, match="line 3: seconds is"):
        read_replay_table(saved(f"m,n,k,seconds\n1,2,3,1\n1,2,4,{cell}\n"))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_that_is_written_replays_exactly(tmp_path, suffix):
    times = [1.2345678901234567e-6, None]
    frame = pd.DataFrame(SHAPES).assign(seconds=times, dtype="fp8", reason=["a;b", 'c,"d"'])
    write_table(frame, path := tmp_path / f"rows{suffix}")
    recording = read_replay_table(path)
    assert (recording.rows.tolist(), recording.dtype) == ([[*SHAPES[0], times[0]]], "fp8")
    assert read_shapes(path) == SHAPES


@pytest.mark.parametrize("name", ["bad.json", "bad.parquet", "missing.csv", "."])
def test_an_unreadable_file_is_bad_input(tmp_path, name):
    (tmp_path / "bad.json").write_text("[" * 100_000)
    (tmp_path / "bad.parquet").write_text("m,n,k")
    with pytest.raises(InputError, match=r"cannot read|not a table"):
        read_shapes(tmp_path / name)


def test_limits(saved):
    assert len(read_shapes(saved("m,n,k\n" + "1,2,3\n\n" * 5), most=5)) == 5
    with pytest.raises(InputError, match="limit of 5 rows"):
        read_shapes(saved("m,n,k\n" + "1,2,3\n" * 6), most=5)
    with pytest.raises(InputError, match="limit of 1,000,000 rows"):
        read_shapes(saved("m,n,k\nbad\n" + "\n" * 3 * sheet.MAX_ROWS))
    with pytest.raises(InputError, match="line 2: longer than"):
        read_shapes(saved("m,n,k\n" + "," * 2 * sheet.MAX_LINE))
    with saved("").open("wb") as sparse:
        sparse.truncate(sheet.MAX_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read_shapes(sparse.name)


sizes = st.integers(1, MAX_SIDE)


@given(
    st.lists(st.tuples(sizes, sizes, sizes, st.floats(1e-9, 1e3)), min_size=1, max_size=5),
    st.permutations(range(5)),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.text(' ,;"\t\nab', max_size=6),
)
def test_what_a_csv_writer_saves_is_read_back(saved, rows, order, delimiter, quoting, note):
    table = [("M", "n", "K", "seconds", "note"), *((*row, f"x{note}") for row in rows)]
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([row[i] for i in order] for row in table)
    assert read_replay_table(saved(text.getvalue())).rows.tolist() == list(map(list, rows))


@given(sizes, st.sampled_from(",. '"), st.sampled_from(",;\t"))
def test_a_grouped_size_is_read_right_or_refused(size, mark, delimiter):
    try:
        read = parse_size(f"{size:,}".replace(",", mark), delimiter)
    except ValueError:
        assert mark in ".,"
    else:
        assert read == size


@given(st.text("0123456789.,eE+- '_", max_size=12))
def test_any_cell_gives_a_sensible_value_or_a_refusal(cell):
    for parse, most in (parse_size, MAX_SIDE), (parse_time, 1e9):
        try:
            value = parse(cell, ";")
        except ValueError as error:
            value = None if str(error).startswith(("which", "not a")) else -1
        assert value is None or 0 < value <= most


@given(st.text('mnk0123,;"\n\r #\0', max_size=40))
def test_any_text_gives_shapes_or_bad_input(saved, text):
    for content in text, f"m,n,k\n{text}":
        try:
            shapes = read_shapes(saved(content))
        except InputError:
            continue
        assert min(map(min, shapes)) >= 1
