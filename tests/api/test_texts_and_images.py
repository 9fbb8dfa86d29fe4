"""Names of classes and columns beside a text or image, through the public objects."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from tiny_encoders import save_image_encoder, save_text_encoder

import fewbayes
from fewbayes import InputError
from fewbayes.data.columns.content import Content

TOPICS = ["card", "money", "pin", "fee", "rate", "cash"]


@pytest.fixture(scope="module")
def roles(tmp_path_factory):
    return {
        "text": "message",
        "target": "topic",
        "encoder": save_text_encoder(tmp_path_factory.mktemp("model")),
    }


@pytest.fixture(autouse=True)
def _bag_of_words(monkeypatch, request):
    """Each word is a random direction, so that texts are as alike as the words that they share."""
    if "real_encoder" not in request.node.name:
        monkeypatch.setattr(Content, "encode", lambda _, items, where: _embedded(items))


@cache
def _vector(word):
    return np.random.default_rng(list(word.encode())).normal(size=128)


def _embedded(texts):
    return np.array([sum(map(_vector, text.split())) for text in texts], np.float32).reshape(-1, 128) / 25


def messages(topics, seed=0):
    """Each has its topic's word among six others."""
    rng = np.random.default_rng(seed)
    texts = [" ".join([topic, *rng.integers(0, 25, 6).astype(str)]) for topic in topics]
    return pd.DataFrame({"message": texts, "topic": topics})


QUERIES = messages(TOPICS * 30, 1)


def accuracy(posterior, queries=QUERIES):
    return np.mean(posterior.predict(queries).label == queries["topic"])


def test_names_are_evidence_and_cost_nothing_where_they_are_codes_or_mislead(roles):
    examples = messages(TOPICS)
    named = fewbayes.adapt(examples, **roles)
    plain = fewbayes.adapt(examples.assign(topic=range(6)), kind="classification", **roles).predict(QUERIES)
    assert accuracy(named) > np.mean(np.array(TOPICS)[plain.label] == QUERIES["topic"]) + 0.2
    for names in ([f"Q0{number}" for number in range(6)], np.roll(TOPICS, 1).tolist()):
        prediction = fewbayes.adapt(examples.assign(topic=names), **roles).predict(QUERIES)
        order = pd.Index(prediction.classes).get_indexer(names)
        np.testing.assert_allclose(prediction.probs[:, order], plain.probs, atol=1e-4)


@pytest.mark.parametrize("examples", [None, QUERIES[:0], QUERIES.assign(topic=None), QUERIES[["message"]]])
def test_classes_need_no_examples(roles, examples):
    assert accuracy(fewbayes.adapt(examples, classes=TOPICS, **roles)) > 0.9


def test_descriptions_stand_for_codes_through_a_save_and_an_update(roles, tmp_path, caplog):
    examples = messages(TOPICS[:2]).assign(topic=[0, 1])
    fewbayes.adapt(examples, classes=dict(enumerate(TOPICS[:5])), **roles).save(tmp_path / "model")
    posterior = fewbayes.load(tmp_path / "model").update(pd.DataFrame({"message": ["cash"], "topic": [5]}))
    assert posterior.predict(TOPICS).label.tolist() == list(range(6))
    assert "not among the classes" in caplog.text


def test_a_prior_takes_classes_and_reads_names_in_a_whole_table(roles):
    prior = fewbayes.fit(messages([f"base{number}" for number in range(5)] * 6), **roles)
    assert accuracy(prior.adapt(classes=TOPICS)) > 0.85
    examples = messages(TOPICS)
    filled = prior.fill(pd.concat([examples, QUERIES.assign(topic=None)], ignore_index=True))
    assert np.mean(filled["prediction"].to_numpy() == QUERIES["topic"]) > 0.7
    assert filled["prediction"].tolist() == prior.adapt(examples).predict(QUERIES).label.tolist()
    with pytest.raises(InputError, match="at least one example"):
        prior.adapt()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"classes": "card"}, "pass a list of names"),
        ({"classes": ["card"]}, "pass from 2"),
        ({"classes": ["card", "Card"]}, "differ only in case"),
        ({"classes": {"card": 1, "pin": 2}}, "description of the class 'card'"),
        ({"classes": TOPICS, "method": "logistic"}, "does not read the names"),
        ({"classes": TOPICS, "kind": "count"}, "leave out kind"),
    ],
)
def test_unusable_classes_are_refused(roles, keywords, message):
    with pytest.raises(InputError, match=message):
        fewbayes.adapt(messages(TOPICS), **roles, **keywords)


def test_it_is_said_when_a_rate_of_false_alarms_cannot_be_held(roles, caplog):
    for shots, is_said in [(3, False), (1, True)]:
        fewbayes.adapt(messages(TOPICS * shots), **roles).predict(QUERIES).none_of_these(0.05)
        assert ("errs towards fewer alarms" in caplog.text) == is_said


def orders(count, seed):
    """The target follows from a word of the message and from the price, and not from the noise."""
    rng = np.random.default_rng(seed)
    is_card, price = rng.random(count) < 0.5, rng.uniform(0, 100, count)
    rows = pd.DataFrame({"message": [f"{TOPICS[each]} {rng.integers(9)}" for each in is_card.astype(int)]})
    return rows.assign(price=price, noise=rng.normal(size=count)), is_card, price


@pytest.mark.parametrize("numeric", [False, True])
def test_a_text_and_a_column_together_beat_either_alone(roles, numeric, tmp_path, caplog):
    def table(count, seed):
        rows, is_card, price = orders(count, seed)
        classes = [f"T{each}" for each in 2 * is_card + (price > 50)]
        return rows.assign(
            topic=4 * is_card + price / 15 + rows["noise"][::-1].to_numpy() / 4 if numeric else classes
        )

    examples, queries = table(36, 0), table(100, 1)
    settings = {"kind": "regression", "method": "streaming-gp", "steps": 30} if numeric else {}
    fewbayes.adapt(examples, **roles, **settings).save(tmp_path / "model")
    both, text = (
        fewbayes.load(tmp_path / "model"),
        fewbayes.adapt(examples, ignore="price", **roles, **settings),
    )
    columns = fewbayes.adapt(examples, target="topic", ignore="message", **settings or {"method": "logistic"})
    loss = [-each.predict(queries).log_prob(queries["topic"]).mean() for each in (both, text, columns)]
    assert loss[0] < min(loss[1:]) - 0.3
    assert ("noise", "no help beside the text") in both._fitted.pipeline.schema.left_out
    assert len(both.predict(queries["message"].tolist()).rows) == 100
    assert "learnt from 'price' as well as 'message'" in caplog.text


def test_neither_a_row_number_nor_a_column_filled_in_with_the_label_is_learnt_from(roles):
    rows = messages(TOPICS * 6).assign(desk=lambda rows: rows["topic"].str.upper())
    used = fewbayes.adapt(rows, **roles)._fitted.pipeline.schema
    numbered = fewbayes.adapt(messages(sorted(TOPICS * 6)).assign(ticket=range(700, 736)), **roles)
    assert numbered._fitted.pipeline.schema.left_out == (("ticket", "a row number"),)
    rows.loc[24:, ["topic", "desk"]] = None
    unused = fewbayes.adapt(rows, **roles)._fitted.pipeline.schema
    assert ([each.name for each in used.features], unused.features) == (["desk"], ())


def test_a_real_encoder_gets_its_prompt_and_its_device(roles, tmp_path, monkeypatch):
    examples = pd.DataFrame({"message": ["card", "send money"], "topic": ["A1", "B2"]})
    fewbayes.adapt(examples, prompt="my new ", **roles).save(tmp_path / "model")
    by_hand = fewbayes.adapt(examples.assign(message="my new " + examples["message"]), **roles)
    np.testing.assert_allclose(
        fewbayes.load(tmp_path / "model").predict(["pin"]).novelty,
        by_hand.predict(["my new pin"]).novelty,
        1e-4,
    )
    monkeypatch.setattr("fewbayes.api.fitting.choose_device", str)
    assert (
        fewbayes.load(tmp_path / "model", device="meta")._fitted.pipeline.schema.content_column.content.device
        == "meta"
    )


def test_a_real_encoder_of_images_is_helped_by_a_column(tmp_path):
    rng = np.random.default_rng(0)
    is_light, is_heavy = rng.random((2, 60)) < 0.5
    paths = [str(tmp_path / f"{number}.png") for number in range(60)]
    for path, light in zip(paths, is_light, strict=True):
        Image.fromarray(rng.integers(0, 90, (8, 8, 3), np.uint8) + np.uint8(160 * light)).save(path)
    rows = pd.DataFrame(
        {"photo": paths, "weight": rng.normal(5 * is_heavy), "grade": 2 * is_light + is_heavy}
    )
    posterior = fewbayes.adapt(
        rows[:30],
        image="photo",
        target="grade",
        kind="classification",
        encoder=save_image_encoder(tmp_path / "model"),
    )
    assert np.mean(posterior.predict(rows[30:]).label == rows["grade"][30:]) > 0.85
