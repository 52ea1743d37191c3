import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from data_pipeline.sources.synthetic import ADJECTIVES, GENRES, NOUNS
from orchestrator.errors import UserError
from orchestrator.serving import load_model

# In the synthetic data, a title's noun and the first genre tell the item's community.
NEW = "item,title,year,genres\nn1,The Red Harbour,2001,Action|War\nn2,The Wild Garden,1990,Comedy\n"


@pytest.fixture
def table(tmp_path):
    def table(text=NEW, encoding="utf-8"):
        (tmp_path / "new.csv").write_bytes(text.encode(encoding))
        return tmp_path / "new.csv"

    return table


@pytest.mark.parametrize("variant", ["history", "thesis", "sage"])
def test_a_new_item_joins_its_community(run, table, variant):
    rng = np.random.default_rng(0)
    rows = [
        f"n{n},The {rng.choice(ADJECTIVES)} {NOUNS[n % 6]},{rng.integers(1980, 2020)},{GENRES[n % 6]}\n"
        for n in range(30)
    ]
    model = load_model(run, variant, new_items=table("item,title,year,genres\n" + "".join(rows)))
    # Chance is 1 in 6 for each of these shares.
    for ask in model.similar, lambda item: model.for_items([item]):
        assert np.mean([each.title.endswith(NOUNS[n % 6]) for n in range(30) for each in ask(f"n{n}")]) > 0.6
    lists = model.for_users(k=40).to_pandas()
    lists["noun"] = lists["title"].str.split().str[-1]
    new = lists["item"].str.startswith("n")
    taste = lists[~new].groupby("user")["noun"].agg(lambda nouns: nouns.mode()[0])
    assert new.sum() > 600 and (lists["noun"] == lists["user"].map(taste))[new].mean() > 0.6


@pytest.mark.parametrize(
    "variant",
    [
        "model: {name: gat}",
        "model: {name: lightgcn, features: [genres]}",
        "model: {name: gcn, ids: false, jumping: concat, head: true}",
        "model: {name: sage, aggregator: lstm}",
        "model: {name: rgcn}, sampler: {relations: [next, previous]}",
    ],
)
def test_every_layer_places_them_also_after_a_refit(make_run, table, variant):
    run = make_run("{only: {" + variant + ", train: {epochs: 1, batches: 2}}}")
    model = load_model(run, refit=True, new_items=table())
    first, second = model.scorer.vectors[300:]
    assert model.scorer.targets.isfinite().all() and not torch.equal(first, second)


def test_numbers_and_vectors_place_them(make_run, table, tmp_path):
    events = "".join(f"{u},{(u + 2 * t) % 40},{t}\n" for u in range(40) for t in range(10))
    (tmp_path / "log.csv").write_text("user,item,time\n" + events)
    items = "".join(f"{n},{10 + n % 2}.5,{n % 2}.5 {1 - n % 2}.5 0.5\n" for n in range(40))
    (tmp_path / "items.csv").write_text("item,price,look\n" + items)
    sources = {"source": str(tmp_path / "log.csv"), "items": str(tmp_path / "items.csv")}
    run = make_run("{plain: {model: {name: none}, train: {epochs: 1, batches: 5}}}", **sources)
    model = load_model(run, new_items=table("item,price,look\neven,10.5,\nodd,,1.5 0.5 0.5\nblank,,\n"))
    assert [int(model.similar(item, 1)[0].item) % 2 for item in ("even", "odd")] == [0, 1]
    assert torch.allclose(model.scorer.vectors[-1], model.scorer.vectors[:40].mean(dim=0))
    with pytest.raises(UserError, match=r"item 'short'.* has 2 numbers"):
        load_model(run, new_items=table("item,price,look\nshort,10.5,1.5 0.5\n"))


def test_known_items_keep_their_rows(run, table):
    before = load_model(run, "history")
    after = load_model(
        run,
        "history",
        new_items=table(NEW + "5,Renamed,1999,War\nn3,Zzz,2099,\nn1,The Red Harbour,2001,Action|War\n"),
    )
    assert after.labels.items == [*before.labels.items, "n1", "n2", "n3"]
    assert after.labels.titles[:300] == before.labels.titles
    assert torch.equal(after.scorer.targets[:300], before.scorer.targets)
    assert "Added 3 new items. Already known, and left as trained: 1." in after.description
    assert "Ignored in 'year', as training never saw them: '2099'." in after.description
    assert "placed as average: 'n3'" in after.description
    assert (
        len(load_model(run, "history", new_items=table("item,title,year,genres\n5,A,,\n")).labels.items)
        == 300
    )


def test_the_file_may_be_saved_in_other_ways(run, table):
    expected = load_model(run, "history", new_items=table()).scorer.targets
    text = "Genres;Year;Item ID;Title;Note\r\nwar|action;2001.0;n1;The Red Harbour;é\r\n"
    text += "Comedy;1990; n2 ;The Wild Garden;\r\n"
    with pytest.raises(UserError, match="Set --encoding"):
        load_model(run, "history", new_items=table(text, "cp1252"))
    found = load_model(run, "history", new_items=table(text, "cp1252"), encoding="cp1252")
    assert found.labels.items[-2:] == ["n1", "n2"] and torch.allclose(found.scorer.targets, expected)


def test_a_movielens_title_gives_the_year(make_run, table, tmp_path):
    (folder := tmp_path / "movies").mkdir()
    movies = "".join(f"{n},Film ({1990 + n % 2}),Drama\n" for n in range(40))
    (folder / "movies.csv").write_text("movieId,title,genres\n" + movies)
    events = "".join(f"{u},{(u + 2 * t) % 40},5,{t}\n" for u in range(40) for t in range(10))
    (folder / "ratings.csv").write_text("userId,movieId,rating,timestamp\n" + events)
    run = make_run("{plain: {model: {name: none}, train: {epochs: 1, batches: 5}}}", source=str(folder))
    model = load_model(
        run, new_items=table("movieId,title,genres\n90,Film (1990),Drama\n91,Film (1991),Drama\n")
    )
    assert [model.similar(item, 1)[0].title for item in (90, 91)] == ["Film (1990)", "Film (1991)"]


def test_an_export_includes_them(run, table, pinsweep, tmp_path):
    assert (
        pinsweep("export", run, "--variant", "history", "--new-items", table(), "-o", tmp_path / "out")[0]
        == 0
    )
    assert pq.read_table(tmp_path / "out" / "items.parquet")["id"].to_pylist()[-2:] == ["n1", "n2"]
    expected = load_model(run, "history", new_items=table()).for_items(["n1", 4])
    assert load_model(tmp_path / "out").for_items(["n1", 4]) == expected


@pytest.mark.parametrize(
    ("variant", "text", "message"),
    [
        ("markov", NEW, "markov knows an item by its events"),
        ("history", NEW.replace("genres", "genre"), "needs one column each for .*'genres'"),
        ("history", NEW.replace("item,", "thing,"), "needs one column each for 'item'"),
        ("history", NEW + "n1,Other,2001,War\n", "line 4: 'item' 'n1' has an earlier row"),
        ("history", "", "is empty"),
        ("history", "item,title,year,genres\n", r"has no rows. Export it again\.$"),
    ],
)
def test_what_cannot_be_placed_is_refused(run, table, variant, text, message):
    with pytest.raises(UserError, match=message):
        load_model(run, variant, new_items=table(text))


def test_a_model_without_features_says_so(make_run, table):
    run = make_run("{ids: {model: {features: false}, train: {epochs: 1, batches: 5}}}")
    with pytest.raises(UserError, match="trained without item features"):
        load_model(run, new_items=table())
