import random

import pytest

from vmr_zoo import evaluate
from vmr_zoo.metrics.breakdown import breakdown
from vmr_zoo.metrics.per_query import per_query
from vmr_zoo.types import Annotation, Answer, CorpusMoment, HighlightAnnotation, Moment


def means(table):
    return table.mean().dropna().to_dict()


def known(scores):
    return pytest.approx({name: x for name, x in scores.items() if x is not None and not name.startswith("queries")})


@pytest.mark.parametrize("min_score", [None, 0.4])
def test_the_means_are_every_score_of_evaluate_and_each_query_has_its_own(min_score):
    rng, results = random.Random(0), []
    for n in range(14):
        windows = tuple((x := rng.randrange(40), x + rng.choice([4, 9, 20, 50])) for _ in range(1 + n % 3 * 8))
        label = Annotation(n, f"v{n % 4}", "q", 100, windows if n % 5 else ((0, 0),), {n: (4, 2)} if n % 2 else {})
        moments = [Moment(start + 1, end + n, rng.random()) for start, end in windows[:3]]
        answer = Answer(n, moments, [rng.random() for _ in range(50)])
        results.append((label, answer._replace(corpus=[CorpusMoment("v1", *x) for x in moments])))
    table = per_query(results, min_score=min_score)
    assert means(table) == known(evaluate([y for _, y in results], [x for x, _ in results], min_score=min_score))
    for label, answer in results[1:4]:
        own = table.loc[(label.vid, str(label.qid))].dropna().drop("AUROC").to_dict()
        assert own == known(evaluate([answer], [label], min_score=min_score))

    present = [x for x in results if not x[0].has_no_moment]
    bins = {
        f"{x}-{y}": z
        for by in ("length", "position")
        for y, row in breakdown(present, by).items()
        for x, z in row.items()
    }
    assert {x: y for x, y in means(per_query(results, by=["length", "position"])).items() if x in bins} == known(bins)


def test_domains_of_unequal_size_weigh_the_same():
    ratings = ((1.0,), (0.0,), (0.0,))
    labels = [HighlightAnnotation(n, f"v{n}", "q", 6, clip_ratings=ratings, domain="ab"[n > 0]) for n in range(4)]
    answers = [Answer(n, [], [float(n == 0), 0.5, 0.2]) for n in range(4)]
    assert means(per_query([*zip(labels, answers, strict=True)])) == known(evaluate(answers, labels))
