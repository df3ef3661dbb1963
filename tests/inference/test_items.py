"""Item models: detection of ids, baskets, prediction and recommendation."""

import csv
import uuid
from pathlib import Path

import numpy as np
import pandas
import pytest

import cbow_gpu
from cbow_gpu.corpus import token_kinds
from cbow_gpu.corpus.events.sets import convert_lines_to_sets
from cbow_gpu.corpus.id_file import IdFile
from cbow_gpu.corpus.markers import BREAK
from cbow_gpu.runtime.errors import CbowError

from helpers import SAMPLE, assert_close, parse_json_lines, run_cli, write_file


def generate_histories():
    """Return 3,000 random walks on a cycle of 40 items, with steps of 1 or 2."""
    rng = np.random.default_rng(0)
    return (np.cumsum(rng.integers(1, 3, (3000, 8)), axis=1) + rng.integers(40, size=(3000, 1))) % 40


def generate_baskets():
    """Return 2,000 baskets, each with 4 of the 10 items in one of 4 categories."""
    rng = np.random.default_rng(1)
    return [sorted(10 * category + rng.choice(10, 4, replace=False)) for category in rng.integers(4, size=2000)]


HISTORIES, BASKETS = generate_histories(), generate_baskets()


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def format_lines(rows, format_item=str, separator=" "):
    return "".join(separator.join(map(format_item, row)) + "\n" for row in rows)


@pytest.fixture(scope="module")
def cycle_model(tmp_path_factory):
    return cbow_gpu.train(HISTORIES, output=tmp_path_factory.mktemp("cycle_model") / "model", device="cpu")


TOKEN_KIND_CASES = {
    "integers": (format_lines(HISTORIES[:50]), "ids"),
    "SKUs": (format_lines(HISTORIES[:50], lambda n: f"AB-{n}x" if n else "POST"), "ids"),
    "UUIDs": (format_lines(HISTORIES[:50], lambda n: str(uuid.UUID(int=int(n) * 7**40))), "ids"),
    "slugs": ("the-dark-knight star-wars /wiki/Dune user_alice\n" * 9, "ids"),
    "prose": (SAMPLE.read_text("utf-8"), "words"),
    "capitals": (SAMPLE.read_text("utf-8").upper(), "words"),
    "results": ("In 1998 , Ajax won 3-1 , 2-0 and 4-2 ( 12,500 came ; 3.5 % of 1,000,000 ) .\n" * 9, "words"),
    "tagged": ("the_DT dog_NN sleeps_VBZ\n" * 9, "words"),
    "Chinese": ("2008年 北京 第29届 奥运会\n" * 9, "words"),
    "ambiguous": ("temp 12 13 15 11 17\n" * 9, "mixed"),
    "lists": (format_lines(HISTORIES[:50], separator=","), "separated"),
    "names": ("whole milk,rye bread,soda\nsoda,tea\n" * 9, "separated"),
    "ratings": (format_lines([[n % 7, n, 3, 881250949 + n] for n in range(50)], separator="\t"), "events"),
}


@pytest.mark.parametrize("name", TOKEN_KIND_CASES)
def test_classify_text_distinguishes_ids_from_words(name):
    assert token_kinds.classify_text(TOKEN_KIND_CASES[name][0]) == TOKEN_KIND_CASES[name][1]


@pytest.mark.parametrize(
    ("name", "option"), [("ambiguous", "--recipe"), ("names", "--separator"), ("ratings", "--group-by")]
)
def test_train_requires_recipe_for_ambiguous_input(name, option):
    path = write_file("data.txt", TOKEN_KIND_CASES[name][0])
    with pytest.raises(CbowError, match=option):
        cbow_gpu.train(path)
    assert cbow_gpu.train(path, recipe="items", epochs=1).settings.recipe == "items"


def test_train_preserves_ids_from_files_strings_and_lists():
    ids = ["AB-10_x", "ab-10_x", "007", "7", "shop:item:7Qz"]
    text = " ".join(ids) + "\n"
    for model in cbow_gpu.train(write_file("a", text * 9)), cbow_gpu.train(texts=[text] * 9), cbow_gpu.train([ids] * 9):
        assert (model.settings.recipe, model.vocabulary.words) == ("items", ids)


def test_train_skips_missing_values():
    rows = [[1, None, 2.0, float("nan"), np.float32("nan"), pandas.NA, np.int64(3)]] * 9
    assert cbow_gpu.train(rows).vocabulary.words == [1, 2, 3]
    assert cbow_gpu.train(write_file("a", "1,NaN,,2,None\n" * 9), separator=",").vocabulary.words == ["1", "2"]


def test_train_keeps_all_items_or_reports_dropped_fraction(caplog):
    rows = [[1, 2, 3]] * 5 + [[1, 2, 3, 4, 5]]
    assert len(cbow_gpu.train(rows).vocabulary) == 5 and not caplog.text
    cbow_gpu.train(rows, min_count=2)
    assert "40.0% of the items, and 10.0% of the events" in caplog.text


def test_train_uses_fewer_epochs_for_repeated_data(rng):
    varied = rng.integers(2000, size=(4000, 10))
    once, repeated = (cbow_gpu.train(np.tile(varied, (times, 1)), negatives=1, dim=16) for times in (1, 12))
    assert once.settings.epochs > 30 and repeated.settings.epochs < 5


def test_baskets_accept_names_with_spaces_and_quotes():
    text = '\ufeffwhole milk, rye bread,,\r\n"nuts, salted",12" pizza,whole milk\r\n' * 9
    names = {"whole milk", "rye bread", "nuts, salted", '12" pizza'}
    model = cbow_gpu.train(write_file("baskets.csv", text), separator=",")
    assert set(model.vectors) == names
    assert {name for name, _ in model.predict("whole milk, rye bread")} == names - {"whole milk", "rye bread"}
    model.save("model")
    expected = run_cli("predict", "model", "whole milk").stdout
    assert run_cli("predict", "model", "whole milk", "new thing").stdout == expected
    assert_close(model.embed(Path("baskets.csv"))[0], model.embed([["whole milk", "rye bread"]])[0], 1e-5)
    assert cbow_gpu.load("model", limit=2).embed(["whole milk"], mean=True).any()
    ragged = [basket[: 1 + n % 4] for n, basket in enumerate(BASKETS)]
    with pytest.raises(CbowError, match="--separator"):
        cbow_gpu.train(write_file("ragged.csv", format_lines(ragged, "item {}".format, ",")))


def test_basket_training_is_order_invariant(rng):
    def train_vectors(baskets):  # the first line gives both the same vocabulary
        text = format_lines([range(40), *baskets], separator=";")
        return cbow_gpu.train(write_file("baskets", text), separator=";", epochs=5, device="cpu").vectors

    ordered = train_vectors(BASKETS)
    assert np.array_equal(ordered.vectors, train_vectors(map(rng.permutation, BASKETS)).vectors)
    assert all(int(other) // 10 == item // 10 for item in range(40) for other, _ in ordered.most_similar(item, topn=9))


def test_train_detects_sorted_lines_and_sets_as_baskets(rng):
    def infer_radius(corpus, **options):
        return cbow_gpu.train(corpus, epochs=1, dim=16, **options).settings.radius

    baskets = [sorted(rng.choice(200, 4, replace=False).tolist()) for _ in range(300)]
    by_name = [sorted(f"sku-{item}" for item in basket) for basket in baskets]
    for corpus in (
        baskets,
        by_name,
        write_file("baskets", format_lines(baskets)),
        [set(line) for line in HISTORIES[:300].tolist()],
    ):
        assert infer_radius(corpus) == "line"
    increasing_histories = np.cumsum(rng.integers(1, 4, (300, 8)), axis=1) + rng.integers(200, size=(300, 1))
    for corpus in increasing_histories, HISTORIES[:300], [[9, 1], *baskets]:
        assert infer_radius(corpus) == "random"
    assert infer_radius(baskets, recipe="word2vec", sample=0) == infer_radius(baskets, radius="random") == "random"
    assert (
        infer_radius(baskets, context="positional") == "random"
        and infer_radius([{"milk", "tea", "eggs"}] * 50) == "line"
    )


def test_train_reads_set_in_deterministic_order():
    names = [f"sku-{n}" for n in range(50)]
    assert cbow_gpu.train([set(names)], epochs=1).vectors.index_to_key == sorted(names)


def test_hold_out_selects_any_item_of_sorted_basket(rng):
    baskets = [sorted(rng.choice(100, 5, replace=False).tolist()) for _ in range(1000)]
    model = cbow_gpu.train(write_file("baskets", format_lines(baskets)), hold_out=True, epochs=1, dim=16)
    assert model.vectors.get_vecattr(99, "count") > 20
    assert 0.05 < model.evaluate_next_item(baskets).popular_score < 0.15  # chance level
    disjoint = [[n, n + 1, 1000 + 7 * n] for n in range(0, 600, 2)]  # no item is in two baskets
    with pytest.raises(CbowError, match="No line has"):  # so the evaluated item must be the held-out item
        cbow_gpu.train(disjoint, hold_out=True, epochs=1, dim=16).evaluate_next_item(disjoint)


def test_convert_lines_to_sets_deduplicates_across_buffers(monkeypatch):
    monkeypatch.setattr("cbow_gpu.corpus.id_file.ID_BUFFER_SIZE", 7)
    rows, stream = [list(range(30)), [4, 4, 2], list(range(30))], IdFile()
    stream.append(np.array([*rows[0], BREAK, *rows[1], BREAK, *rows[2]]))
    ids = np.concatenate(list(convert_lines_to_sets(stream).iter_buffers()))
    actual = [line.split() for line in " ".join(map(str, ids)).split("-1")]
    assert [sorted(map(int, line)) for line in actual] == [rows[0], [2, 4], rows[2]] and actual[0] != actual[2]


@pytest.mark.parametrize("recipe", ["items", "word2vec"])
def test_train_accepts_long_basket(recipe):
    model = cbow_gpu.train([range(3000), *BASKETS], radius="line", recipe=recipe, min_count=1, epochs=1, dim=16)
    assert len(model.vocabulary) == 3000


def test_predict_returns_next_item_of_history(cycle_model):
    for history in [8, 10], ["8", np.int64(10)], np.array([8, 10]), "8 10", [8, None, 999, 10]:
        assert {item for item, _ in cycle_model.predict(history, 2)} == {11, 12}
    assert 10 not in dict(cycle_model.predict([8, 10], 40))
    batch = cycle_model.predict([[8, 10], [999], [30]], 3)
    assert batch[1] == [] and list(dict(batch[2])) == list(dict(cycle_model.predict([30], 3)))
    assert_close(list(dict(batch[0]).values()), list(dict(cycle_model.predict([8, 10], 3)).values()), 1e-4)


def test_predict_weights_recent_items_higher(cycle_model):
    assert cycle_model.predict([30, 10], 1)[0][0] in (11, 12) and cycle_model.predict([10, 30], 1)[0][0] in (31, 32)


def test_evaluate_next_item_matches_predict(cycle_model, rng):
    histories = [*rng.integers(40, size=(200, 2)).tolist(), [1, 2, 999], [999, 3], [5], [6, 6]]
    usable = [line for line in histories if len(line) > 1 and line[-1] != line[-2]]
    popular = [[item for item in cycle_model.vectors if item != line[-2]][:10] for line in usable]
    predicted = [list(dict(ranking)) for ranking in cycle_model.predict([line[:-1] for line in usable])]
    expected = []
    for rankings in predicted, popular:
        ranks = [items.index(line[-1]) for line, items in zip(usable, rankings, strict=True) if line[-1] in items]
        expected += [len(ranks) / len(usable), sum(1 / np.log2(2 + rank) for rank in ranks) / len(usable)]
    (result,) = parse_json_lines(
        run_cli("evaluate", cycle_model.path, "--next-item", write_file("tests", format_lines(histories)), "--json")
    )
    assert_close([result[name] for name in ("score", "ndcg", "popular_score", "popular_ndcg")], expected, 1e-9)
    assert (result["covered"], result["total"], result["catalogue"]) == (len(usable) - 2, len(usable), 1)
    assert cycle_model.evaluate_next_item(histories)._asdict().items() <= result.items()
    with pytest.raises(CbowError, match="first keys are"):
        cycle_model.evaluate_next_item([["a", "b"]])


def test_predict_applies_among_and_exclude_seen(cycle_model):
    probabilities = dict(cycle_model.predict([11, 10], 40))
    assert cycle_model.predict([11, 10], among=[30, 11, 10]) == [(item, probabilities[item]) for item in (11, 30)]
    assert list(dict(cycle_model.predict([11, 10], 40, exclude_seen=True))) == [
        item for item in probabilities if item != 11
    ]
    (result,) = parse_json_lines(
        run_cli(
            "predict",
            cycle_model.path,
            11,
            10,
            "--among",
            write_file("candidates", "11\n30\n"),
            "--exclude-seen",
            "--json",
        )
    )
    assert [entry["key"] for entry in result["predictions"]] == [30]


@pytest.mark.parametrize("names", [np.arange(-5, 295), np.array([f"user {n}" for n in range(300)])])
def test_recommend_matches_predict_for_each_group(cycle_model, names, monkeypatch, caplog):
    monkeypatch.setattr("cbow_gpu.inference.recommendation.HISTORY_BATCH_SIZE", 64)
    monkeypatch.setattr("cbow_gpu.io.tables.adapters.ARROW_BATCH_SIZE", 500)
    histories = {(name, day): HISTORIES[2 * n + day] for n, name in enumerate(names.tolist()) for day in (0, 1)}
    histories[names[0].item(), 2] = [999]
    rows = [(*group, item, time) for group, items in histories.items() for time, item in enumerate(items)]
    frame = pandas.DataFrame(rows, columns=["user", "day", "sku", "time"]).sample(frac=1, random_state=0)
    table = cycle_model.recommend(frame, 2, column="sku", group_by=["user", "day"], order_by="time", exclude_seen=True)
    assert table.column_names == ["user", "day", "rank", "item", "probability"] and "1 of 601" in caplog.text
    expected = zip(histories, cycle_model.predict(list(histories.values()), 2, exclude_seen=True), strict=True)
    assert sorted(tuple(row.values())[:4] for row in table.to_pylist()) == sorted(
        (*group, rank, item) for group, ranking in expected for rank, (item, _) in enumerate(ranking, 1)
    )
    with pytest.raises(CbowError, match="--order-by"):
        cycle_model.recommend(frame, column="sku", group_by="user")
    renamed = cycle_model.recommend(
        frame.rename(columns={"day": "rank"}), column="sku", group_by="rank", order_by="time"
    )
    assert renamed.column_names[:2] == ["group_rank", "rank"]
    with pytest.raises(CbowError, match="use recommend"):
        cycle_model.predict(frame)


def test_recommend_on_threads_matches_predict(cycle_model, monkeypatch):
    monkeypatch.setattr("cbow_gpu.inference.recommendation.HISTORY_BATCH_SIZE", 10)
    monkeypatch.setattr("cbow_gpu.inference.predictor.MAX_BATCH_SIZE", {"cpu": 3})
    histories = HISTORIES[:25].tolist()
    table = cycle_model.recommend([[999], *histories], 2).to_pydict()
    expected = [(row, *pair) for row, history in enumerate(histories, 1) for pair in cycle_model.predict(history, 2)]
    rows, items, probabilities = map(list, zip(*expected, strict=True))
    assert (table["row"], table["item"]) == (rows, items)
    assert_close(table["probability"], probabilities, 1e-5)


def test_recommend_identifies_ungrouped_histories_by_row(cycle_model):
    for source in write_file("lines", "8 _ 10\n\n999\n30\n"), [[8, 10], None, [999], [30]]:
        table = cycle_model.recommend(source, 1, among=[11, 31]).to_pydict()
        assert (table["row"], table["item"]) == ([0, 3], [11, 31])
    with pytest.raises(CbowError, match="first keys are"):
        cycle_model.recommend([["a"]])


def test_recommend_command_escapes_group_keys_in_csv(cycle_model):
    write_file("events.csv", "=user,item,time\n=1+1,10,2\n=1+1,30,1\n007,30,1\n")
    options = "--group-by", "=user", "--order-by", "time", "--among", write_file("candidates", "11\n31\n"), "-n", 1
    run_cli("recommend", cycle_model.path, "events.csv", "-o", "out.csv", *options)
    header, *rows = (row[:3] for row in csv.reader(Path("out.csv").read_text().splitlines()))
    assert (header, sorted(rows)) == (["'=user", "rank", "item"], [["'=1+1", "1", "11"], ["007", "1", "31"]])


def test_hold_out_drops_last_items_and_evaluation_warns_without_it(cycle_model, caplog):
    expected_model = cbow_gpu.train(HISTORIES[:, :-1].astype(str), epochs=1, threads=1)
    for corpus in (
        write_file("lines", format_lines(HISTORIES)),
        [[*line, "null"] for line in HISTORIES.astype(str).tolist()],
    ):
        model = cbow_gpu.train(corpus, hold_out=True, epochs=1, threads=1)
        assert np.array_equal(model.vectors.read_only, expected_model.vectors.read_only)
    assert model.evaluate_next_item(HISTORIES).score and "--hold-out" not in caplog.text
    assert cycle_model.evaluate_next_item(HISTORIES).score and "--hold-out" in caplog.text


def test_predict_command_reads_histories_from_stdin(cycle_model):
    result = parse_json_lines(run_cli("predict", cycle_model.path, "--json", "-n", 1, stdin="8 10\n999\n"))
    assert [[entry["key"] for entry in line["predictions"]] for line in result] == [
        [cycle_model.predict([8, 10])[0][0]],
        [],
    ]


def test_similar_command_applies_among_min_count_and_mean(cycle_model):
    def get_neighbour_keys(*arguments):
        return [
            [entry["key"] for entry in line["neighbours"]]
            for line in parse_json_lines(run_cli("similar", cycle_model.path, "--json", *arguments))
        ]

    vectors, min_count = cycle_model.vectors, int(np.median(cycle_model.vectors.counts))
    all_keys = list(dict(vectors.most_similar(5, topn=40)))
    assert get_neighbour_keys(5, "--among", write_file("candidates", "\ufeff30\r\n5\n7\n999\n")) == [
        [key for key in all_keys if key in (7, 30)]
    ]
    frequent = [key for key in all_keys if vectors.get_vecattr(key, "count") >= min_count]
    assert get_neighbour_keys(5, "--min-count", min_count, "-n", 40) == [frequent]
    assert get_neighbour_keys(5, 9, "--mean") == [list(dict(vectors.most_similar([5, 9])))]


@pytest.mark.parametrize("among", [None, [3, 1, 2]])
def test_export_neighbours_matches_most_similar(cycle_model, backend, monkeypatch, among):
    monkeypatch.setattr("cbow_gpu.vectors.search.MAX_SCORES", 1)
    monkeypatch.setattr("cbow_gpu.vectors.search.MIN_QUERY_BATCH_SIZE", 7)
    monkeypatch.setattr("cbow_gpu.vectors.all_pairs.TILE_SIZE", 3)
    monkeypatch.setattr("cbow_gpu.vectors.tables.ROW_GROUP_BYTES", 1000)
    vectors = cycle_model.vectors
    vectors.export_neighbours("all.parquet", 3, among=among, device=backend.device)
    table = pandas.read_parquet("all.parquet")
    allowed = {
        key: [pair for pair in vectors.most_similar(key, topn=40) if pair[0] in (among or vectors)] for key in vectors
    }
    expected = [(key, other, rank, score) for key in vectors for rank, (other, score) in enumerate(allowed[key][:3], 1)]
    assert list(table) == ["key", "neighbour", "rank", "score"]
    assert_close(table.to_numpy(), expected, 1e-6)


def test_similar_command_escapes_keys_in_csv():
    cbow_gpu.Vectors(["=1+1", 'a,"b', "007"], np.eye(3) + 1).export("v.npz")
    run_cli("similar", "v.npz", "--all", "-n", 1, "-o", "all.csv")
    with open("all.csv", newline="") as file:  # noqa: PTH123
        assert [row["key"] for row in csv.DictReader(file)] == ["'=1+1", 'a,"b', "007"]
    assert "already exists" in run_cli("similar", "v.npz", "--all", "-o", "all.csv", expect_success=False).stderr
