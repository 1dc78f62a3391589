import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sheetlab import InputError
from sheetlab.challenges.numbers import read_number_table
from sheetlab.io import tables
from sheetlab.io.tables import read_ids, rows_by_id, write_table


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def values(path, **options):
    rows = rows_by_id(read_number_table(path, ["id", "mean_value"], **options), "id")
    return {name: row.number("mean_value") for name, row in rows.items()}


@pytest.mark.parametrize(
    "text",
    [
        "id,mean_value\n007,0.5\n8,-1.125\n",
        "\ufeffID;Mean Value\r\n007;0,5\r\n8;-1,125\r\n",
        "id\tmean-value (%)\r007\t.5\r8\t\u22121.125",
        'id,mean_value\n"007","0,5"\n8, "-1,125"\n',
        "sep=;\nResults, final;\n;\nmean_value;note, long;id\n\n5e-1;a;007\n;;\n-1.125;;8\n",
        ",id,mean_value,,\n0, 007 ,0.5,,\n,id,mean_value\n1,8,-1.125\n",
        'id,mean_value,note\n007,0.5,"one, two, three\nfour"\n8,-1.125,\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    assert values(saved(text)) == {"007": 0.5, "8": -1.125}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("id,mean_value\n", "no rows"),
        ("title\nid,value\n1,2\n", "row 2 lacks mean_value"),
        ("id,mean_value,ID\n1,2,3\n", "row 1: 2 columns could be id"),
        ("id,mean_value\n\n1,0,5\n", "row 3: 3 values for 2 columns"),
        ("id,mean_value\n1\n", "row 2: mean_value is not filled in"),
        ("id,mean_value\n1,NaN\n", "row 2: mean_value is not filled in"),
        ("id,mean_value\n1,1_0\n", "row 2: mean_value must be a plain number"),
        ("id,mean_value\n1,1e999\n", "row 2: mean_value is too large"),
        ("id,mean_value\n1,2\n1,3\n", "row 3: id '1' is already in row 2"),
        ("id;mean_value\n1;1,234\n", "row 2: .* decimals or thousands"),
        ("id;mean_value\n1;0,5\n2;1.234\n", "row 3: .* decimals or thousands"),
        ('id,mean_value,note\n1,2,"open\n2,3,x\n', "row 2: not valid CSV"),
        ("id,mean_value\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_errors_name_the_file_the_row_and_the_cause(saved, content, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        values(saved(content))


def test_a_file_over_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="over the limit"):
        values(saved("id,mean_value\n1,2\n"))


@pytest.mark.parametrize("text", ["1,2.5\n", "Run 3\nwho;how much\n1;2,5\n", "mean,id\n2.5,1\n"])
def test_columns_by_position_or_by_another_name(saved, text):
    assert values(saved(text), by_position=True, aliases={"mean_value": ["mean"]}) == {"1": 2.5}


def test_a_header_that_contradicts_the_positions_is_refused(saved):
    with pytest.raises(InputError, match="'id' is out of place"):
        values(saved("size,id\n2.5,1\n"), by_position=True)


def test_a_row_holds_the_columns_that_were_asked_for(saved):
    (row,) = read_number_table(saved("id,fold,weight\n1,2,3\n"), ["id", "fold"])
    assert (row.integer("fold"), row.cells.get("weight")) == (2, None)


@pytest.mark.parametrize(
    "text",
    [
        "007\nb c\n",
        "\ufeffID\r\n007\r\n\r\nb c\r\n007",
        "Cases\nscroll;Case ID\n1;007\n1;b c\n",
        "# a, b\n007,\nb c,\n",
    ],
)
def test_lists_of_ids(saved, text):
    assert read_ids(saved(text)) == ["007", "b c"]


@pytest.mark.parametrize(("text", "message"), [("a,b\nc,d\n", "row 1: expected one id a line"), ("id\n", "no ids")])
def test_what_is_no_list_of_ids(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_ids(saved(text))


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    row = ["=1+1", " @a", "-1+2", "<b>=1+1", "a;=1", -1, np.float32(-0.5), -1e-9, "-0.25", None]
    write_table(tmp_path / "out.csv", ["+name"], [row])
    text = (tmp_path / "out.csv").read_text()
    assert text == "'+name\n'=1+1,' @a,'-1+2,<b>=1+1,\"a;=1\",-1,-0.5,-1e-09,-0.25,\n"
    assert len(list(csv.reader(text.splitlines()))[1]) == len(row)


@given(st.lists(st.text("=+-@'\",;|\t\n 1aé", min_size=1).filter(lambda text: text == text.strip()), min_size=1))
def test_written_text_reads_back(tmp_path, names):
    write_table(tmp_path / "out.csv", ["id", "n"], [(name, 1) for name in names])
    assert [row["id"] for row in read_number_table(tmp_path / "out.csv", ["id", "n"])] == names


@pytest.mark.parametrize("cell", ["NaN", "NA", "n/a", "#N/A", "#DIV/0!"])
def test_a_programs_word_for_no_value_is_never_a_name(saved, cell):
    (row,) = read_number_table(saved(f"id,scroll\n1,{cell}\n"), ["id", "scroll"])
    with pytest.raises(InputError, match="row 2: scroll is not filled in"):
        row["scroll"]
