from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mlnqa import Model, Post
from mlnqa.errors import ModelError
from mlnqa.posts.thread import Relation
from mlnqa.threads.decoding.training_metadata import hash_questions
from mlnqa.threads.evidence.converse_labels import build_converse_labels
from mlnqa.threads.evidence.neural.blend import apply_blend, build_uniform_blend, fit_blend
from mlnqa.threads.evidence.neural.scoring import BASE, create_encoder, select_held_out
from tests.accuracy.examples import build_thread, load_corpus

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore::mlnqa.MlnqaWarning")

SMALL = "sentence-transformers/all-MiniLM-L6-v2"
LABELS = [
    "equivalence",
    "subsumption",
    "elaboration",
    "summary",
    "partial",
    "contradiction",
    "unrelated",
]
CLASSES = build_converse_labels(LABELS)[0]
STORED = Path(__file__).parents[1] / "model" / "stored"
SIZES = {
    "hidden_size": 32,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
}
DEBERTA = {
    "relative_attention": True,
    "position_buckets": 16,
    "pos_att_type": ["p2c", "c2p"],
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
}


def save_random_encoder(directory, seed):
    torch.manual_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL)
    config = transformers.BertConfig(vocab_size=len(tokenizer), initializer_range=0.2, **SIZES)
    transformers.BertModel(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


@pytest.fixture(autouse=True)
def use_float32(monkeypatch):
    device = torch.device("cpu"), torch.float32
    monkeypatch.setattr("mlnqa.threads.evidence.neural.encoder.select_device", lambda: device)


@pytest.fixture(scope="module")
def tiny_encoder(tmp_path_factory):
    return save_random_encoder(tmp_path_factory.mktemp("encoder"), 0)


@pytest.mark.parametrize(
    ("kind", "options"), [("bert", {}), ("xlm-roberta", {}), ("deberta-v2", DEBERTA)]
)
def test_transformer_layer_matches_transformers(kind, options):
    from mlnqa.threads.evidence.neural.layers import TransformerLayer, build_relative_embeddings

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=50, initializer_range=0.3, **SIZES, **options
    )
    model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    ids, mask = torch.randint(2, 50, (2, 40)), torch.arange(40) < torch.tensor([[40], [23]])
    states, *_, expected = model(ids, mask.long(), output_hidden_states=True).hidden_states
    for source in model.encoder.layer:
        layer = TransformerLayer(
            source, build_relative_embeddings(model, torch.float32), rank=4, dtype=torch.float32
        )
        states = layer.eval()(states, ~mask * -1e4)
    torch.testing.assert_close(states[mask], expected[mask], atol=1e-4, rtol=1e-4)


def build_examples(encoder, threads):
    from mlnqa.threads.evidence.neural.examples import build_example

    return [build_example(encoder, thread, CLASSES) for thread in threads]


def test_prefix_attention_equals_rows_of_full_attention():
    from mlnqa.threads.evidence.neural.layers import AttentionGroup

    encoder = create_encoder(str(STORED / "encoder"), LABELS)
    layer, states = encoder.layers[0], torch.randn(20, 16).to(encoder.dtype)
    padding, tokens = states.new_zeros(1, 20), torch.arange(20)[None]
    groups = [AttentionGroup(tokens[:, :7], padding[:, :7], 0), AttentionGroup(tokens, padding, 7)]
    expected = [layer(states[None, :7], padding[:, :7])[0], layer(states[None], padding)[0, 7:]]
    torch.testing.assert_close(layer.forward_packed(states, groups, tokens[0]), torch.cat(expected))


def test_scores_do_not_depend_on_padding(monkeypatch):
    """A GPU pads many posts into one group, where a CPU gives each its own."""
    from mlnqa.threads.evidence.neural import alignment_encoder

    encoder = create_encoder(str(STORED / "encoder"), LABELS)
    threads = [example.tokens for example in build_examples(encoder, load_corpus("rough")[:2])]

    def compute_scores():
        replies = encoder.score_replies(threads)
        return replies[:3], encoder.score_pairs(replies, *np.triu_indices(4, 1))[:2]

    expected, batch_by_length = compute_scores(), alignment_encoder.batch_by_length
    monkeypatch.setattr(alignment_encoder, "batch_by_length", lambda x, _: batch_by_length(x, 99))
    torch.testing.assert_close(compute_scores(), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("version", [1, 2])
def test_fine_tune_reduces_loss(version, tiny_encoder):
    from mlnqa.threads.evidence.neural.fine_tuning import compute_loss, fine_tune

    encoder = create_encoder(str(tiny_encoder), LABELS, version)
    examples = build_examples(encoder, load_corpus("rough")[:1])
    before = compute_loss(encoder, examples).item()
    fine_tune(encoder, examples, 12, rate_factor=3)
    assert compute_loss(encoder, examples).item() < 0.9 * before


def test_fine_tune_resumes_from_checkpoint(tiny_encoder, tmp_path, monkeypatch):
    from mlnqa.threads.evidence.neural import fine_tuning

    def train_adapter(**options):
        encoder = create_encoder(str(tiny_encoder), LABELS)
        examples = build_examples(encoder, load_corpus("rough")[:2])
        fine_tuning.fine_tune(encoder, examples, 2, **options)
        return encoder.export_adapter()

    calls, compute_loss = [], fine_tuning.compute_loss

    def interrupt_training(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return compute_loss(*arguments)

    expected = train_adapter()
    monkeypatch.setattr(fine_tuning, "CHECKPOINT_INTERVAL", 2)
    monkeypatch.setattr(fine_tuning, "compute_loss", interrupt_training)
    with pytest.raises(KeyboardInterrupt):
        train_adapter(checkpoints=tmp_path)
    assert len(list(tmp_path.glob("*.pt"))) == 1
    np.testing.assert_equal(train_adapter(checkpoints=tmp_path), expected)
    assert len(calls) == 5


def test_point_labels_mark_the_tokens_of_their_spans(tiny_encoder):
    encoder = create_encoder(str(tiny_encoder), LABELS)
    reply = Post(" Hi. Use vinegar. Or lemon.", extra={"point_labels": [[0, 5, 17], [2, 18, 27]]})
    (example,) = build_examples(encoder, [build_thread("q", reply, "b")])
    tokens = encoder.tokenizer.convert_ids_to_tokens(example.tokens[1].tolist())
    masks = dict(zip(tokens, example.points[0].tolist(), strict=True))
    assert [masks[word] for word in ("hi", "use", "vinegar", "or", "[SEP]")] == [0, 1, 1, 4, 0]
    assert example.reply_points.tolist() == [5, -1]


def test_warm_start_keeps_the_encoder_of_feature_version_1():
    model = Model.load(STORED / "format-1-neural.mlnqa", resources={"encoder": STORED / "encoder"})
    before = model.state.fitted.fit_states.states["encoder"]["adapter"]
    model.fit(load_corpus("english")[:3], warm_start=True)
    after = model.state.fitted.fit_states.states["encoder"]["adapter"]
    assert before.keys() == after.keys()
    assert not np.array_equal(before["head.weight"], after["head.weight"])


def test_neural_model_round_trips_with_local_encoder(tiny_encoder, tmp_path):
    threads, new = (
        load_corpus("english")[:12],
        [load_corpus("english")[20], build_thread("q"), build_thread("", "", "[SEP]")],
    )
    model = Model("neural", resources={"encoder": tiny_encoder, "encoder_epochs": "1"})
    usable = model._build_task(threads, training=True).batch.usable
    assert usable.tolist() == select_held_out(threads).tolist() and 0 < usable.sum() < 6
    model.fit(threads).save(tmp_path / "m.mlnqa")
    expected = [result.to_dict() for result in model.predict(new)]
    loaded = Model.load(tmp_path / "m.mlnqa")
    assert [loaded.predict(t).to_dict() for t in new] == expected
    warm_started = Model.load(tmp_path / "m.mlnqa").fit(threads[:3], warm_start=True)
    assert warm_started.predict(new[0]).to_dict() != expected[0]
    other = save_random_encoder(tmp_path / "other", 1)
    with pytest.raises(ModelError, match="another encoder"):
        Model.load(tmp_path / "m.mlnqa", resources={"encoder": other}).predict(new)


def test_encoder_stages_replace_the_training_threads(tiny_encoder, monkeypatch):
    from mlnqa.threads.evidence.neural import fine_tuning

    calls = []

    def record_call(encoder, examples, epoch_count, *, rate_factor, **options):
        calls.append((len(examples), epoch_count, rate_factor))

    monkeypatch.setattr(fine_tuning, "fine_tune", record_call)
    threads = load_corpus("english")[:9]
    resources = {"encoder": tiny_encoder, "encoder_stages": [(threads[4:7], 2), (threads[7:], 1)]}
    Model("neural", resources=resources).fit(threads[:4])
    assert calls == [(3, 2, 1), (2, 1, fine_tuning.EPOCH_DECAY**2)]


def test_pseudo_labels_fill_only_unknown_items(tiny_encoder):
    from mlnqa.threads.evidence.neural.examples import add_pseudo_labels

    encoder = create_encoder(str(tiny_encoder), LABELS)
    encoder.reply_head.bias.data[0] = 20
    encoder.pair_head[-1].bias.data[CLASSES.index("partial")] = 30
    corrected = replace(
        build_thread("q", "a", "b", "c", Post("d", is_answer=False)),
        relations=(Relation("1", "2", "summary"),),
    )
    example = add_pseudo_labels(encoder, *build_examples(encoder, [corrected]))
    pairs = [CLASSES[index] for index in example.relations[example.relations >= 0]]
    assert pairs == ["summary", "partial", "partial"]
    assert example.answers.tolist() == [1, 1, 1, 0]


def test_fit_rejects_directory_without_encoder(tmp_path):
    with pytest.raises(ModelError, match="cannot load the encoder"):
        Model("neural", resources={"encoder": tmp_path}).fit(load_corpus("english")[:4])


def test_fit_blend_recovers_source_weights():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3000, 3, 2))
    targets = (2 * scores[..., 0] + rng.gumbel(size=(3000, 3))).argmax(1)
    weights = fit_blend(scores, targets, build_uniform_blend(3, 2), np.ones(3000))
    np.testing.assert_allclose(weights, [[2, 0, 0]] * 3, atol=0.2)
    np.testing.assert_allclose(np.exp(apply_blend(scores, weights)).sum(1), 1)


def test_built_in_model_has_adapter_and_excludes_test_threads():
    fitted = Model.load("neural").state.fitted
    state = fitted.fit_states.states["encoder"]
    assert (state["base"], state["classes"][:7]) == (BASE, LABELS)
    assert all(np.isfinite(values).all() for values in state["adapter"].values())
    seen = np.isin(hash_questions(load_corpus("pc")), fitted.metadata["threads"])
    assert seen.tolist() == [number % 5 != 0 for number in range(1, 101)]
