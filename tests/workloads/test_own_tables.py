"""Prompts from plain text, tables and gzip."""

import gzip

import pytest

from chaos.util.errors import UsageError
from chaos.workloads import own_file
from chaos.workloads.own_records import Record
from chaos.workloads.own_store import records_of
from tests.workloads.test_own import saved


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", 'Hi, you\n\n  [INST] "Go"\r\n'),
        ("a.txt", '{"prompt": "Hi, you"}\n"[INST] \\"Go\\""'),
        ("a.TXT.gz", '["Hi, you",\n"[INST] \\"Go\\""]'),
        ("a.csv", 'id,Prompt ,model\n1,"Hi, you",x\n,,\n2, "[INST] ""Go""",y\n'),
        ("a.csv.gz", '\ufeffsep=;\nMy prompts;\ntext;n\nHi, you;1\n"[INST] ""Go""";2'),
        ("a.csv", 'prompt\nHi, you\nprompt\n[INST] "Go"'),
        ("a.tsv", 'question\tanswer\nHi, you\tx\n[INST] "Go"'),
        ("a.jsonl.gz", '"Hi, you"\n{"text": "[INST] \\"Go\\""}'),
    ],
)
def test_text_tables_and_gzip_give_the_same_prompts(tmp_path, name, text):
    data = gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()
    records = records_of(saved(tmp_path, data, name))
    assert [records[n].turns for n in range(len(records))] == [["Hi, you"], ['[INST] "Go"']]


def test_a_row_keeps_its_line_breaks_its_context_and_its_system_prompt(tmp_path):
    data = b'system,instruction,context\r\nBe kind.,"One\r\n\r\nTwo",Ann ran.\r\n'
    record = records_of(saved(tmp_path, data, "a.csv"))[0]
    assert record == Record(["One\n\nTwo\n\nAnn ran."], "Be kind.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,query\n1,Hi\n", "line 1: The header must name one of the columns prompt"),
        ("prompt,prompt\na,b\n", "line 1: Two columns"),
        ('id,prompt\n1,"a\nb"\n2,Hi, you\n', "line 4: The row has 3 cells"),
        ('id,prompt\n1,a\n2,"Hi\n3,b\n', "line 3: It is not CSV"),
        ("id,prompt\n1,\n", 'line 2: "prompt" must be text'),
    ],
)
def test_a_bad_row_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        records_of(saved(tmp_path, text.encode(), "a.csv"))


def test_a_small_gzip_file_that_holds_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(own_file, "LARGEST_FILE", 1000)
    with pytest.raises(UsageError, match="The text is larger than the limit"):
        records_of(saved(tmp_path, gzip.compress(b"\n" * 2000)))
