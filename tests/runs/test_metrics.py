import numpy as np
import pytest
import torch
from sklearn import metrics as sk

from fl_peft.runs.metrics import combine, score

LABELS = ["a", "b", "c", "d"]


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("predicted", [[0, 1, 2, 3], [0, 1, 3], [0]])
def test_scores_match_scikit_learn_on_skewed_data_with_a_class_absent(predicted):
    random = np.random.default_rng(0)
    truth = random.choice(4, 500, p=[0.8, 0.15, 0, 0.05])
    right = (random.random(500) < 0.6) & np.isin(truth, predicted)
    guess = np.where(right, truth, random.choice(predicted, 500))
    confusion = sk.confusion_matrix(truth, guess, labels=range(4))
    ours = score(torch.tensor(confusion), LABELS)
    assert ours["uar"] == pytest.approx(sk.balanced_accuracy_score(truth, guess))
    assert ours["accuracy"] == pytest.approx(sk.accuracy_score(truth, guess))
    assert ours["macro_f1"] == pytest.approx(sk.f1_score(truth, guess, average="macro"))
    assert ours["confusion"] == confusion.tolist()
    theirs = sk.precision_recall_fscore_support(truth, guess, labels=range(4), zero_division=0)
    for name, values in zip(("precision", "recall", "f1", "support"), theirs, strict=True):
        assert [ours["per_class"][label][name] for label in LABELS] == pytest.approx(values)


def test_combining_gives_mean_spread_and_the_summed_confusion():
    parts = [score(torch.tensor(m), ["a", "b"]) for m in ([[9, 0], [0, 1]], [[1, 0], [1, 0]])]
    both = combine(parts)
    assert (both["uar"], both["confusion"]) == (0.75, [[10, 0], [1, 1]])
    assert both["std"]["uar"] == pytest.approx(np.std([1, 0.5], ddof=1))
