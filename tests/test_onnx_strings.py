"""Operators on strings, against onnxruntime."""

import itertools
import random

import numpy as np
import pytest

import ingot
from conformance import DEVICES
from one_node import check, floats, run

pytestmark = pytest.mark.parametrize("device", DEVICES)


def strings(*values):
    return np.array(values, object)


WORDS = strings(["pear", "", "Äpfel"], ["fig", "pear", "梨"])


def test_strings_move_like_numbers(device):
    check(device, "Concat", 13, WORDS, strings(["a"], ["b"]), axis=1)
    check(device, "Gather", 13, WORDS, [2, -3], axis=1)
    check(device, "Reshape", 14, WORDS, [3, -1])
    check(device, "ScatterND", 18, WORDS, [[1, 2]], strings("plum"))
    check(device, "Shape", 15, WORDS)
    check(device, "Slice", 13, WORDS, [1], [9], [1])
    check(device, "Split", 13, WORDS, [1, 2], axis=1, outputs=2)
    check(device, "Transpose", 13, WORDS)
    check(device, "Where", 16, [True, False, True], WORDS, strings("other"))
    check(device, "Compress", 11, WORDS, [False, True], axis=0)
    check(device, "Unique", 11, WORDS, outputs=4)
    check(device, "Equal", 19, WORDS, strings("pear"))
    assert run(device, "Pad", 18, [strings("a"), [1, 0]], {}).tolist() == ["", "a"]
    with pytest.raises(ingot.Error, match='reduction "add" is not supported'):
        run(device, "ScatterND", 18, [WORDS, [[1, 2]], strings("plum")], {"reduction": "add"})


def test_strings_do_not_mix_with_numbers(device):
    for operator, inputs in [("Equal", [WORDS, 0]), ("Gather", [WORDS, WORDS])]:
        with pytest.raises(ingot.Error, match=operator):
            run(device, operator, 19, inputs, {})


def test_constants(device):
    check(device, "Constant", 13, value_string="梨")
    check(device, "Constant", 13, value_strings=["a", ""])


def test_casts(device):
    check(device, "Cast", 19, strings("3.5", "-1e-5", "+INF", "-inf", "NaN", "1E8"), to=1)
    check(device, "Cast", 19, strings("9007199254740993", "-7", "100.5"), to=7)
    check(device, "Cast", 19, floats(3.5, -2, np.inf, -np.inf, np.nan), to=8)
    check(device, "Cast", 19, np.array([2**64 - 1], np.uint64), to=8)
    with pytest.raises(ingot.Error, match='"pear" is not a number'):
        run(device, "Cast", 19, [WORDS], {"to": 1})


def test_concatenation_broadcasts(device):
    check(device, "StringConcat", 20, WORDS[:, :1], strings("x", "é"))
    check(device, "StringConcat", 20, WORDS[:0], np.array("x", object))


def test_splits_are_those_of_python(device):
    texts = ["", "  ", " a  b c ", "a--b-", "-", "梨 é"]
    for delimiter, most in itertools.product(["", " ", "-", "--"], [-1, 0, 1, 5]):
        rows = [text.split(delimiter or None, most) for text in texts]
        actual = run(device, "StringSplit", 20, [strings(*texts)], {"delimiter": delimiter, "maxsplit": most})
        assert actual.tolist() == [row + [""] * (max(map(len, rows)) - len(row)) for row in rows]


def test_normalizer(device):
    attributes = {"stopwords": ["äpfel"], "case_change_action": "UPPER"}
    assert run(device, "StringNormalizer", 10, [strings(["é", "Äpfel"])], attributes).tolist() == [["É"]]
    assert run(device, "StringNormalizer", 10, [strings("ÄPFEL")], attributes).tolist() == [""]


def test_patterns_mean_what_they_do_in_re2(device):
    texts = strings("ab", "a", "é", "٣", "3", "a b", "a\n", "\\d", "", "<a>")
    for pattern in [
        r"a|ab",
        r"\w+",
        r"[\d_]",
        r"\D",
        r"[^\W]*",
        r"\S\s\S",
        r"\\d",
        r".",
        r"\pL+",
        r"\<a\b\>",
        r"(?i)É",
    ]:
        check(device, "RegexFullMatch", 20, texts, pattern=pattern)
    with pytest.raises(ingot.Error, match="pattern is not valid"):
        run(device, "RegexFullMatch", 20, [texts], {"pattern": "a)|(b"})


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams(device, mode):
    draw = random.Random(mode)
    for _ in range(20):
        grams = [draw.sample(list(itertools.product(range(3), repeat=n)), 3) for n in (1, 2, 3)]
        pool = [token for of_length in grams for gram in of_length for token in gram]
        shortest, x = (
            draw.randint(1, 3),
            np.reshape(draw.choices(range(4), k=24), draw.choice([(24,), (3, 8)])),
        )
        attributes = {
            "mode": mode,
            "min_gram_length": shortest,
            "max_gram_length": draw.randint(shortest, 3),
            "max_skip_count": draw.choice([0, 2, 50]),
            "ngram_counts": [0, 3, 9],
            "ngram_indexes": draw.sample(range(9), 9),
            "weights": [draw.random() for _ in range(9)],
        }
        check(device, "TfIdfVectorizer", 9, x, pool_int64s=pool, **attributes)
        texts = x.astype(str).astype(object)
        check(device, "TfIdfVectorizer", 9, texts, pool_strings=list(map(str, pool)), **attributes)
