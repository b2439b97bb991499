import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from fl_peft.data.corpus import Corpus, column
from fl_peft.data.splits import deal_sites, fold_count, split_corpus
from fl_peft.errors import UserError

clip_counts = st.lists(st.integers(1, 9), min_size=3, max_size=30)


def corpus_of(speakers, reference=False, **columns):
    paths = [f"{row}.wav" for row in range(len(speakers))]
    table = Dataset.from_dict({"speaker": list(speakers), "path": paths, **columns})
    return Corpus("test", table, [], 0, reference)


def with_counts(counts):
    return corpus_of([f"s{speaker}" for speaker, n in enumerate(counts) for _ in range(n)])


def speakers(table):
    return sorted(set(column(table, "speaker")))


def assert_partition(tables, whole):
    assert sorted(s for table in tables for s in speakers(table)) == speakers(whole)
    assert sorted(p for table in tables for p in table["path"]) == sorted(whole["path"])


@given(clip_counts)
def test_folds_part_the_speakers_and_test_each_once(counts):
    corpus = with_counts(counts)
    splits = [split_corpus(corpus, fold + 1) for fold in range(fold_count(corpus))]
    for split in splits:
        assert_partition([split.train, split.dev, split.test], corpus.table)
        assert min(split.sizes.values()) > 0
    assert_partition([split.test for split in splits], corpus.table)


@given(clip_counts, st.data())
def test_sites_part_the_speakers_evenly(counts, data):
    table, count = with_counts(counts).table, data.draw(st.integers(1, len(counts)))
    sites = list(deal_sites(table, count).values())
    assert len(sites) == count
    assert_partition(sites, table)
    assert max(map(len, sites)) - min(map(len, sites)) <= max(counts)


@pytest.mark.parametrize(
    ("fold", "test", "dev"),
    [
        (1, (1001, 1019), (1077, 1091)),
        (2, (1020, 1037), (1077, 1091)),
        (3, (1038, 1055), (1077, 1091)),
        (4, (1056, 1073), (1077, 1091)),
        (5, (1074, 1091), (1059, 1073)),
    ],
)
def test_reference_folds(fold, test, dev):
    split = split_corpus(corpus_of([str(n) for n in range(1001, 1092)], reference=True), fold)
    for table, (first, last) in ((split.test, test), (split.dev, dev)):
        assert speakers(table) == [str(n) for n in range(first, last + 1)]


def test_the_number_of_sites():
    table = with_counts([1] * 12).table
    assert [len(deal_sites(table, clients)) for clients in (None, "speaker", 5)] == [8, 12, 5]
    assert len(deal_sites(table.select(range(4)), None)) == 4
    with pytest.raises(UserError, match="--clients 12 or fewer"):
        deal_sites(table, 13)


def test_a_split_column_is_followed():
    split = split_corpus(corpus_of("abcd", split=["Train", "val", "test", "train"]), 1)
    assert [speakers(t) for t in (split.train, split.dev, split.test)] == [["a", "d"], ["b"], ["c"]]


def test_without_dev_rows_dev_speakers_come_from_train():
    split = split_corpus(corpus_of("abcd", split=["train", "train", "train", "test"]), 1)
    assert (split.sizes, speakers(split.test)) == ({"train": 2, "dev": 1, "test": 1}, ["d"])


@pytest.mark.parametrize(
    ("corpus", "fold", "message"),
    [
        (corpus_of("abca", split=["train", "dev", "test", "test"]), 1, "share speakers: a"),
        (corpus_of("abc", split=["train", "dev", "dev"]), 1, "test set is empty"),
        (corpus_of("abc", split=["train", "dev", "tset"]), 1, "'tset'"),
        (corpus_of("abc", split=["train", "dev", "test"]), 2, "split column"),
        (corpus_of("ab"), 1, "at least 3 speakers"),
        (corpus_of("abcd"), 5, "no fold 5"),
    ],
)
def test_unsound_splits_are_errors(corpus, fold, message):
    with pytest.raises(UserError, match=message):
        split_corpus(corpus, fold)
