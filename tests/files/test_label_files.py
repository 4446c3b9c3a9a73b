import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdrift.errors import InputError
from flowdrift.files.csv_output import write_csv
from flowdrift.files.label_files import Spellings, read_flow_labels, read_rules
from flowdrift.files.location import Location
from flowdrift.policy.labels.name_rules import Rule

RULES = {Rule("video.example", "suffix", "Video"), Rule("api.chat.example", "exact", "Chat")}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        file = tmp_path / "sheet.csv"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Location.parse(file)

    return save


@pytest.mark.parametrize(
    "content",
    [
        "name,label\n*.video.example,Video\napi.chat.example,Chat\n",
        "\ufeffName;Label\r\n*.video.example;Video\r\napi.chat.example;Chat",
        "name\tlabel\r*.video.example\tVideo\rapi.chat.example\tChat\r",
        "sep=;\nname;label\n*.video.example;Video\napi.chat.example;Chat\n",
        "Our rules,\n\n,\nServer Name,App\n*.video.example,Video\n,\n\napi.chat.example,Chat\n,\n",
        'name, label\n *.VIDEO.example. , "Video"\nhttps://api.chat.example/, Chat\n',
        "label,note,name\nVideo,,.video.example\nChat,new,api.chat.example,,\n",
        "name,label,match\nvideo.example,Video,Suffix\napi.chat.example,Chat\n",
        "name,label\n# a,b,c\n*.video.example,Video\n*.video.example,video\napi.chat.example,Chat",
    ],
)
def test_rules_read_the_same_however_they_were_saved(saved, content):
    assert set(read_rules(saved(content))) == RULES


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("*.video.example,Video\n", "no header row"),
        ("name,label\na.example,One\na.example,Two\n", "both One and Two"),
        ("name,label\na.example,\n", "needs both"),
        ("name,label\napi.*.example,One\n", "no server name"),
        ("name,label\na.example,One, Inc\n", "more cells"),
        ("name,label,label\na.example,One,Two\n", "two columns named label"),
        ("name,label\na.example,Café\n".encode("cp1252"), "not UTF-8"),
        ("name,label\na.example,One\n".encode("utf-16"), "not UTF-8"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_a_faulty_rule_file_is_refused_with_its_cause(saved, content, complaint):
    with pytest.raises(InputError, match=complaint):
        read_rules(saved(content))


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("例子.example", "xn--fsqu00a.example"),
        ("straße.example", "xn--strae-oqa.example"),
        ("STRAẞE.Example。", "xn--strae-oqa.example"),
        ("βόλος.example", "xn--nxasmm1c.example"),
        ("r3---sn_1.bücher.example", "r3---sn_1.xn--bcher-kva.example"),
    ],
)
def test_an_international_name_is_matched_as_it_is_on_the_wire(saved, written, sent):
    rules = read_rules(saved(f"name,label\n*.{written},视频\n"))
    assert rules == [Rule(sent, "suffix", "视频")]


def test_a_category_on_one_row_holds_for_its_app(saved):
    rules = read_rules(saved("name,app,Category\na.example,A,\nb.example,a,news\nc.example,C,\n"))
    assert [rule.category for rule in rules] == ["news", "news", None]
    with pytest.raises(InputError, match="puts A in both news and games"):
        read_rules(saved("name,label,category\na.example,A,news\nb.example,A,games\n"))


def test_labels_take_the_known_spelling_and_unanswered_rows_are_skipped(saved):
    file = saved("Flow ID;LABEL;from_queue\na;youtube;WAHR\nb;;WAHR\nc;Unknown;\na;YOUTUBE\0;\n")
    assert read_flow_labels(file, Spellings(["YouTube"])).sort_by("flow_id").to_pylist() == [
        {"flow_id": "a", "label": "YouTube", "from_queue": True},
        {"flow_id": "c", "label": "unknown", "from_queue": False},
    ]


def test_labels_may_be_parquet_with_a_truth_column(tmp_path):
    pq.write_table(pa.table({"flow_id": [7], "app": ["a"], "truth": ["b"]}), tmp_path / "truth")
    labels = read_flow_labels(Location.parse(tmp_path / "truth"), Spellings())
    assert labels.to_pylist() == [{"flow_id": "7", "label": "b", "from_queue": False}]


def test_two_labels_for_one_flow_are_refused(saved):
    with pytest.raises(InputError, match="flow a both chat and video"):
        read_flow_labels(saved("flow_id,label\na,video\na,chat\n"), Spellings())


@given(st.text("='+-@,;a1", min_size=1, max_size=6))
def test_text_never_becomes_a_formula_and_comes_back_unchanged(tmp_path_factory, label):
    rows, out = pa.table({"flow_id": ["a"], "label": [label]}), io.BytesIO()
    write_csv(rows.schema, rows.to_batches(), out)
    file = tmp_path_factory.mktemp("csv") / "labels.csv"
    file.write_bytes(out.getvalue())

    assert out.getvalue().splitlines()[1].removeprefix(b'"a","')[:1] not in b"=+-@"
    assert read_flow_labels(Location.parse(file), Spellings())["label"].to_pylist() == [label]
