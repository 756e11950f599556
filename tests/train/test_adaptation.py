from copy import deepcopy
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.func import functional_call

from sentbank.bank.errors import SentbankError
from sentbank.train.batches import Ragged
from sentbank.train.loop import Schedule, fit, soft_cross_entropy
from sentbank.train.methods.adaptation import WithFeatures
from sentbank.train.methods.adversary import dann
from sentbank.train.methods.cross_view import View, cross_view, token_views
from sentbank.train.methods.damstf import damstf
from sentbank.train.methods.domains import Domains, Output, Subset, read
from sentbank.train.methods.instance_weights import CachedHead, Labelled, learn_weights, weight_gradient
from sentbank.train.methods.pivots import find_pivots
from sentbank.train.models import Classifier, Tagger
from sentbank.train.pretrained import find_model
from sentbank.train.team import Team


class Points:
    def __init__(self, values):
        self.values = torch.tensor(values, dtype=torch.float32)
        self.lengths, self.outputs = np.ones(len(values), int), Ragged(np.ones(len(values), int))

    def batch(self, rows):
        return {"points": self.values[rows]}


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.head = nn.Sequential(nn.Linear(8, 16), nn.Tanh()), nn.Linear(16, 2)

    def forward(self, points):
        features = self.body(points)
        return features, self.head(features)


def schedule(epochs, rate=0.01):
    return Schedule(learning_rate=rate, epochs=epochs, batch_size=32, seed=0)


def two_classes(count, rng):
    labels = rng.integers(0, 2, count)
    values = rng.normal(size=(count, 8))
    values[:, 0] += 4 * labels - 2
    return values, labels


def one_hot(labels):
    return np.eye(2, dtype=np.float32)[labels]


def test_the_weight_gradient_is_that_of_second_order_autograd(tiny_bert):
    model = Classifier.start(find_model(tiny_bert, "--student"), ["a", "b"], 32, seed=0)
    tokens = model.tokenize(["the cat", "rain and snow", "soup", "a dog is very wet", "sun", "bread and soup"])
    module, targets = model.double().eval(), torch.eye(2).double()[[0, 1, 1, 0, 1, 0]]
    train, meta = (Labelled(tokens.batch(rows), targets[rows]) for rows in (np.arange(4), np.arange(4, 6)))
    weights = torch.tensor([0.3, -1.0, 0.0, 2.0], dtype=torch.float64, requires_grad=True)

    now = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    loss = (weights.sigmoid() * soft_cross_entropy(module(**train.batch), train.targets)).mean()
    steps = torch.autograd.grad(loss, list(now.values()), create_graph=True)
    later = {name: now[name] - 0.5 * step for name, step in zip(now, steps, strict=True)}
    meta_loss = soft_cross_entropy(functional_call(module, later, (), meta.batch), meta.targets).mean()
    [exact] = torch.autograd.grad(meta_loss, weights)
    assert exact.abs().min() > 1e-4
    torch.testing.assert_close(weight_gradient(module, train, meta, weights.detach(), 0.5), exact, rtol=1e-4, atol=0)


@pytest.mark.parametrize("through", ["head", "full"])
def test_weights_tell_flipped_labels_from_right_ones(through):
    rng = np.random.default_rng(0)
    values, labels = two_classes(400, rng)
    rows, clean = np.arange(360), np.arange(360, 400)
    flipped = np.append(rng.random(360) < 0.3, np.zeros(40, bool))
    inputs, targets, model = Points(values), one_hot(labels ^ flipped), Small()
    fit(Output(model), Subset(inputs, rows), targets[rows], schedule(2), Team())
    head = CachedHead(read(model, inputs, np.arange(400), Team()))
    module, inputs = (head, head) if through == "head" else (Output(model), inputs)
    weights = learn_weights(module, inputs, targets, rows, clean, np.zeros(400, np.float32), 0.1, rng, Team())
    assert roc_auc_score(~flipped[rows], weights[rows]) > 0.9


@pytest.fixture
def shifted():
    """A second feature gives the class away in the source, and is constant in the target."""
    rng = np.random.default_rng(0)
    values, labels = two_classes(800, rng)
    values[:400, 1] = 2 * labels[:400] - 1
    values[400:, 1], values[400:, 2] = 4, values[400:, 2] + 4
    domains, model = Domains(Points(values), one_hot(labels[:400])), Small()
    fit(Output(model), Subset(domains.inputs, domains.labelled), domains.targets, schedule(5), Team())

    def accuracy():
        return np.mean(read(model, domains.inputs, domains.unlabelled, Team()).logits.argmax(axis=1) == labels[400:])

    return model, domains, accuracy


def domain_distance(model, domains):
    features = read(model, domains.inputs, np.arange(800), Team()).features
    return np.linalg.norm(features[:400].mean(axis=0) - features[400:].mean(axis=0))


def test_dann_brings_the_domains_features_together(shifted, monkeypatch):
    monkeypatch.setattr("sentbank.train.methods.adversary._DANN_CONFUSION", 1.0)  # Nothing here is pretrained.
    model, domains, accuracy = shifted
    apart, before = domain_distance(model, domains), accuracy()
    dann(model, domains, schedule(15, rate=0.002), Team())
    assert domain_distance(model, domains) < apart / 2
    assert accuracy() > before


def test_the_adversarial_phase_brings_them_together_too(shifted):
    model, domains, _ = shifted
    distances = []
    for without in (["adversary"], []):
        damstf(learner := deepcopy(model), domains, schedule(1), Team(), without=[*without, "pseudo-labels", "weights"])
        distances.append(domain_distance(learner, domains))
    assert distances[1] < 0.97 * distances[0]


def test_a_few_target_labels_are_enough_to_learn_weights_from(shifted):
    model, domains, _ = shifted
    few = Domains(Subset(domains.inputs, np.arange(412)), domains.targets, labelled_in_target=20)
    assert np.std(damstf(model, few, schedule(1), Team(), without=["meta-constructor"]).weights) > 0.02
    assert np.isnan(damstf(model, replace(few, labelled_in_target=0), schedule(1), Team()).weights).any()


def test_cross_view_teaches_the_encoder_but_not_the_head_from_unlabelled_examples(shifted):
    model, domains, _ = shifted
    blind = View(lambda batch: {"points": batch["points"] * (torch.arange(8) != 1)})
    body, head = (layer.weight.clone() for layer in (model.body[0], model.head))
    cross_view(model, domains.inputs, 0 * domains.targets, [blind], schedule(1), Team())
    assert not torch.allclose(model.body[0].weight, body, rtol=0.05)
    torch.testing.assert_close(model.head.weight, head, rtol=0.01, atol=0)  # Weight decay alone.


def test_damstf_gains_on_the_target_and_does_not_train_on_its_trusted_examples(shifted):
    model, domains, accuracy = shifted
    before = accuracy()
    adapted = damstf(model, domains, schedule(3), Team())
    assert accuracy() > before
    assert 40 <= np.isnan(adapted.weights).sum() <= 41
    assert np.nanstd(adapted.weights) > 0.02
    plain = damstf(model, domains, schedule(1), Team(), without=["meta-constructor", "adversary"])
    assert set(plain.weights) == {0.5}


def test_pivots_are_shared_by_both_domains_and_flip_after_a_negation():
    source = ["great film", "great plot twist", "awful film", "awful acting", "fine film", "fine actors"] * 3
    target = ["great battery", "awful screen", "fine keys", "the film on it"] * 3 + [f"x{c} y{c}" for c in "abc"] * 3
    pivots = find_pivots(source, np.eye(3)[[0, 0, 1, 1, 2, 2] * 3], target)
    assert pivots.by_class == [["great"], ["awful"], ["fine"]]
    two = find_pivots(source[:4] * 3, np.eye(2)[[0, 0, 1, 1] * 3], target)
    texts, held = two.mask(["Great screen!", "It isn't very great", "not a b c awful", "keys"], "_")
    assert texts == ["_ screen!", "It isn't very _", "not a b c _", "keys"]
    assert held.tolist() == [[1, 0], [0, 1], [0, 1], [0, 0]]


def test_a_one_sided_view_is_blind_to_the_other_side(tiny_bert):
    model = Tagger.start(find_model(tiny_bert, "--student"), ["O", "B-x"], 32, seed=0)
    learner, (_, left, before, right, after) = WithFeatures(model).eval(), token_views(4, tagging=True)
    batch = model.tokenize(["the xab rain", "the xab sun", "the ycd rain"]).batch(np.arange(3))

    def sees(view):
        """Whether the output for the middle word changes with the next word, and with that word itself."""
        first, *others = learner(**view.restrict(batch))[0][1::3]
        return [not torch.allclose(first, other, atol=1e-6) for other in others]

    assert list(map(sees, (left, before, right, after))) == [[False, True], [False, False], [True, True], [True, False]]


@pytest.fixture
def target(sentences, tmp_path):
    (tmp_path / "target.txt").write_text("\n".join(f"{text} so so" for text, _ in sentences(60, seed=7)))
    return tmp_path / "target.txt"


@pytest.mark.parametrize(
    ("method", "shown"),
    [
        ("dann", "unlabelled"),
        ("damstf", "Learned weights"),
        ("pivots", "SCL"),
        ("pivots-sequential", "Pivots"),
        ("cvt", "unlabelled"),
    ],
)
def test_each_method_runs_with_a_target_and_reports(train, target, tmp_path, method, shown):
    result, computed = train(method=method, target=target, candidates=40, epochs=None if "pivots" in method else 1)
    assert (computed, result.counts.candidates) == (["baseline", "student"], 100)
    assert result.student.accuracy > 0.8
    report = (tmp_path / "out/report.html").read_text()
    assert shown in report and "target.txt" in report


def test_the_target_is_the_query_and_is_labelled_with_what_it_fetches(train, target, find_candidates, tmp_path):
    queries = []
    train(find=lambda *query: queries.append(query[0]) or find_candidates(*query), target=target, candidates=100)
    assert queries == [target.read_text().split("\n")]
    kept = pq.read_table(tmp_path / "out/pseudo_labels.parquet")
    assert (len(kept), kept["id"].null_count) == (160, 60)


def test_source_labels_never_judge_an_adapted_student(train, target, make_settings):
    ruined = {"target": target, "candidates": 0, "learning_rate": 1e-9, "shots": 8}
    result, _ = train(**ruined, dev=None, target_labels=make_settings().dev)
    assert (result.delivered, result.counts.gold) == ("student", 24 + 31)
    assert train(**ruined)[0].delivered == "baseline"
    only_labels = ruined | {"target": None, "candidates": 5, "dev": None, "test": None}
    result, _ = train(**only_labels, target_labels=make_settings().dev)
    assert (result.delivered, result.counts.candidates) == ("student", 31 + 5)
    assert "nothing about the target" in str(result)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"without": ["adversary"]}, "for --method damstf"),
        ({"candidates": 0}, "--target"),
        ({"target": "no.txt"}, "no.txt"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(train, changes, message):
    with pytest.raises(SentbankError, match=message):
        train(**changes)
