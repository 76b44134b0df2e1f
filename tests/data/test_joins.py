from pathlib import Path

import pandas as pd
import pytest

from foldwise import Competition, UsageError
from foldwise.data.joins import join_side_tables
from foldwise.data.sources import read_side_tables, read_tables
from foldwise.data.tables import to_table


def read_joined_tables(joins, **files):
    for name, content in files.items():
        Path(f"{name}.csv").write_text(content)
    competition = Competition(name="toy", id="id", text="text", target="label", metric="f1", sample=None, joins=joins)
    return read_tables(competition, Path(), needs_test=True)


MAIN = {"train": "id,key,text,label\n1,7,a,0\n2,8.0,b,1\n3,7,c,1\n", "test": "id,key,text\n1,9,d\n2,7,e\n3,9,f\n"}


def test_shared_side_table_is_joined_to_train_and_test():
    tables = read_joined_tables({"about": "key"}, **MAIN, about="Key,title,text\n9,nine,x\n7,seven,x\n7,seven,x\n")
    assert tables["train"]["title"].to_list() == ["seven", "", "seven"]
    assert tables["test"]["title"].to_list() == ["nine", "seven", "nine"]
    assert tables["train"]["text"].to_list() == ["a", "b", "c"]
    assert tables["train"]["about_text"].to_list() == ["x", "", "x"]


def test_test_rows_find_a_shared_key_in_either_side_table():
    side_files = {"about_train": "key,title\n7,seven\n8,eight\n9,old\n", "about_test": "key,title\n9,nine\n"}
    tables = read_joined_tables(dict.fromkeys(side_files, "key"), **MAIN, **side_files)
    assert tables["train"]["title"].to_list() == ["seven", "eight", "seven"]
    assert tables["test"]["title"].to_list() == ["nine", "seven", "nine"]


def test_restarted_test_ids_do_not_match_a_training_side_table():
    tables = read_joined_tables({"train_notes": "id"}, **MAIN, train_notes="id,note\n1,x\n2,y\n3,z\n")
    assert tables["test"].find_column("note") is None


def test_duplicate_key_is_rejected():
    with pytest.raises(UsageError, match="'7' has several rows"):
        read_joined_tables({"about": "key"}, **MAIN, about="key,title\n7,one\n7,two\n")


def test_key_may_have_another_name_in_the_side_table():
    tables = read_joined_tables({"about": {"key": "id"}}, **MAIN, about="id,title\n1,one\n7,seven\n")
    assert tables["train"].frame.select("id", "title").rows() == [("1", "seven"), ("2", ""), ("3", "seven")]


def test_second_side_table_column_of_the_same_name_is_qualified():
    side_files = {"english": "key,title\n7,seven\n", "german": "key,title\n7,sieben\n8,acht\n"}
    train = read_joined_tables(dict.fromkeys(side_files, "key"), **MAIN, **side_files)["train"]
    assert train.frame.select("title", "german_title").rows()[:2] == [("seven", "sieben"), ("", "acht")]


def test_side_tables_with_disjoint_keys_share_their_columns():
    side_files = {"old": "key,title\n7,seven\n", "recent": "key,title\n8,eight\n"}
    train = read_joined_tables(dict.fromkeys(side_files, "key"), **MAIN, **side_files)["train"]
    assert train["title"].to_list() == ["seven", "eight", "seven"]


def test_side_column_named_like_the_target_is_not_a_test_label():
    tables = read_joined_tables({"about": "key"}, **MAIN, about="key,label\n7,x\n")
    assert tables["train"]["label"].to_list() == ["0", "1", "1"]
    assert tables["test"].frame.columns == ["id", "key", "text", "about_label"]


def test_qualified_name_resolves_in_an_input_without_the_colliding_column():
    Path("about.csv").write_text("key,title\n7,seven\n")
    competition = Competition(
        name="toy", text=["title", "about_title"], target="y", metric="f1", joins={"about": "key"}
    )
    joined = join_side_tables(to_table(pd.DataFrame({"key": [7]}), ""), "test", read_side_tables(competition, Path()))
    assert joined.frame.to_dicts() == [{"key": "7", "about_title": "seven"}]
