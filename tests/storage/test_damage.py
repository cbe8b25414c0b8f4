"""A file that is not as it was saved gives a SympropError, and nothing worse."""

import contextlib
import io
import pickle
import random
import warnings
import zipfile

import numpy as np
import pytest

import symprop as sp
from symprop.records import ArrayOf, Invalid
from symprop.storage import codec, load
from symprop.storage.catalogue import find_record
from tests.storage.editing import FIXTURES, VERSION_1, Opened, members_of, npy, write_members
from tests.storage.models import ROWS, numbers

SMALL = VERSION_1 / "correlated.symprop"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.symprop"


def refused(path, match):
    with pytest.raises(sp.SympropError, match=match) as caught:
        load(path)
    assert path.name in str(caught.value)


def test_a_file_that_is_cut_off_is_refused(path):
    whole = SMALL.read_bytes()
    for length in [*range(5), *range(5, len(whole), 41), len(whole) - 1]:
        path.write_bytes(whole[:length])
        refused(path, "damaged")


def test_a_changed_byte_is_noticed_or_changes_nothing(path):
    whole, rng, refusals = SMALL.read_bytes(), random.Random(0), 0
    expected = numbers(load(SMALL))
    for _ in range(200):
        changed = bytearray(whole)
        changed[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        path.write_bytes(changed)
        try:
            model = load(path)
        except sp.SympropError:
            refusals += 1
        else:  # such as a member's date
            assert numbers(model) == expected
    assert refusals > 150


def test_foreign_files_are_refused(path):
    for contents in (b"x,y\n1,2\n", pickle.dumps(sp.Model(y=1)), npy(np.ones(3))):
        path.write_bytes(contents)
        refused(path, "not a model file")
    for members in ({"sheet.xml": "<a/>"}, {"model.json": "[]"}, {"model.json": '{"layers": 3}'}):
        refused(write_members(path, members), "not a model file")


def test_a_newer_file_asks_for_an_upgrade(path):
    members = {"model.json": '{"format": "symprop model", "version": 99, "anything": 1}'}
    refused(write_members(path, members), "version 99 .* Upgrade symprop")


def test_nothing_is_inflated(path):
    members = {**members_of(SMALL), "arrays/0.npy": bytes(1_000_000)}
    refused(write_members(path, members, zipfile.ZIP_DEFLATED), "compressed")


@pytest.mark.parametrize("shape", [(10**12,), (0, 10**15), (10**6,), (-1,)])
def test_a_declared_shape_allocates_nothing(shape, path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    refused(write_members(path, {**members_of(SMALL), "arrays/0.npy": header.getvalue()}), "shape")


def test_an_array_of_objects_is_never_unpickled(path):
    members = {**members_of(SMALL), "arrays/0.npy": npy(np.array([{}], dtype=object))}
    refused(write_members(path, members), "type object")


@pytest.mark.parametrize("text", ["[" * 100_000, '{"a": 1, "a": 2}', "[NaN]", "1" * 9999, "\x00"])
def test_a_document_that_is_no_plain_json_is_refused(text, path):
    refused(write_members(path, {"model.json": text}), "damaged")


@pytest.mark.parametrize(("width", "match"), [(1, "nests more than"), (2, "parts")])
def test_steps_cannot_nest_or_multiply_without_bound(width, match, path):
    opened = Opened("linear")
    chains = [{"type": "chain", "steps": [n] * width, "remarks": []} for n in range(2000)]
    opened.records[:] = [{"type": "raw features"}, *chains]
    refused(opened.write(path), match)


def at(place, value):
    def change(array):
        array.flat[place] = value
        return array

    return change


@pytest.mark.parametrize(
    ("kind", "name", "field", "change"),
    [
        ("distributions", "formula node", "formula", "__import__('os')"),
        ("distributions", "formula node", "type", "os.system"),
        ("distributions", "scipy law", "name", "describe"),
        ("distributions", "source", "dof", -1),
        ("distributions", "source", "kind", "aleatoric"),
        ("distributions", "input node", "member", 1),
        ("distributions", "input node", "source", 10**6),
        ("correlated", "source", "factor", lambda factor: 2 * factor),
        ("correlated", "input node", "group_shape", [10**9, 10**9]),
        ("estimates", "sum term", "rows", at(0, 3)),
        ("estimates", "operation term", "arguments", []),
        ("curve", "least squares", "values", at(0, 7.0)),
        ("robust_curve", "left side", "response", "other"),
        ("linear", "estimator", "features", ["a"]),
        ("linear", "estimator node", "output", 2),
        ("linear", "linear model", "coefficients", at(0, np.nan)),
        ("pipeline", "selection", "positions", [99]),
        ("pipeline", "splines", "degree", 40),
        ("pipeline", "splines", "knots", lambda knots: knots[::-1]),
        ("pipeline", "encoding", "columns", at(0, -2)),
        ("pipeline", "harmonics", "count", 10**12),
        ("pipeline", "elementwise", "function", "eval"),
        ("forest", "trees", "children", at(0, 10**6)),
        ("forest", "trees", "children", at(2, 0)),
        ("forest", "trees", "children", at(1, 1)),
        ("forest", "trees", "feature", at(0, 2)),
        ("forest", "trees", "roots", at(1, -1)),
        ("forest", "trees", "threshold", at(0, np.nan)),
        ("forest", "trees", "feature_count", 3),
        ("forest", "leaves", "members", at(0, 40)),
        ("forest", "leaves", "starts", at(1, 10**6)),
        ("forest", "votes", "leaves", at(0, 10**6)),
        ("gaussian_process", "kernel", "form", "sum"),
    ],
)
def test_inconsistent_contents_are_refused(kind, name, field, change, path):
    opened = Opened(kind)
    if callable(change):
        opened.change_array(opened.first(name), field, change)
    else:
        opened.first(name)[field] = change
    refused(opened.write(path), "damaged: .*record")


# Sizes that nothing else in a file fixes: any other would make a valid model too.
FREE = {
    ("sets of readings", "values"),
    *[("constant node", "value"), ("constant term", "value"), ("readings", "values")],
    *[("scipy distribution", "mean"), ("scipy distribution", "std"), ("draw", "chosen")],
    *[("sum term", "rows"), ("numbered index", "values"), ("empirical law", "residuals")],
    *[("kernel", "scales"), ("category values", "values")],
}
FREE_AXES = {
    ("trees", "roots", 0),
    ("table interval", "outline", 0),
    ("held-out regressor", "residuals", 0),  # without a lineage, nothing else counts the rows
    ("fitted rows", "residuals", 1),  # each column is compared with other fits' on its own
    ("source", "factor", 1),
    ("source", "undetermined", 1),
    ("unseen", "span", 0),
}
FREE_AXES |= {("covariance", "factor", 1), ("covariance", "undetermined", 1)}
FREE_AXES |= {("linear errors", "factors", 1)}


@pytest.mark.slow
@pytest.mark.parametrize("kind", FIXTURES)
def test_an_array_of_another_type_or_shape_is_refused(kind):
    """NumPy would broadcast a length of 1 without a word."""
    records, arrays = codec.encode(load(FIXTURES[kind]))
    for record in records:
        for name, field in find_record(record["type"]).fields.items():
            if not isinstance(getattr(field, "kind", field), ArrayOf) or isinstance(
                record[name], list | None
            ):
                continue
            array, number = arrays[record[name]], record[name]
            changed = [array.astype(bool if array.dtype.kind == "f" else float)]
            if (record["type"], name) not in FREE:
                changed += [array[None]] + [
                    array.take([0], axis)
                    for axis, length in enumerate(array.shape)
                    if length > 1 and (record["type"], name, axis) not in FREE_AXES
                ]
            record[name] = len(arrays)
            for other in changed:
                with pytest.raises(Invalid):
                    codec.decode(records, codec.Reader([*arrays, other]))
                    pytest.fail(f"{record['type']} took {name} of {other.shape}")
            record[name] = number


ODD = [None, True, -1, 0, 1, 2, 3, 10**9, 10**30, 0.5, "nan", "inf", "", "a", [], [0], [[]], {}]


def edit_at_random(opened, rng):
    holder = rng.choice(opened.records)
    key = rng.choice(list(holder))
    while isinstance(holder[key], list) and holder[key] and rng.random() < 0.7:
        holder, key = holder[key], rng.randrange(len(holder[key]))
    if rng.random() < 0.15:
        del holder[key]
    elif type(holder[key]) is int and rng.random() < 0.7:
        holder[key] = rng.randrange(holder[key] + 3)
    else:
        holder[key] = rng.choice(ODD)


def use(model):
    result = model.propagate({name: ROWS.get(name, 1.0) for name in model.inputs})
    views = [
        model,
        *[result] * bool(model.outputs),
        *(result[name].budget() for name in model.outputs),
    ]
    if isinstance(model, sp.Fit):
        views += [model.summary(), model.parameters]
    return [repr(view) for view in views]


@pytest.mark.slow
@pytest.mark.parametrize("kind", FIXTURES)
def test_random_edits_give_a_working_model_or_a_symprop_error(kind, path):
    rng = random.Random(0)
    for _ in range(15):
        opened = Opened(kind)
        edit_at_random(opened, rng)
        with contextlib.suppress(sp.SympropError), warnings.catch_warnings():
            warnings.simplefilter("ignore", sp.SympropWarning)
            assert all(use(load(opened.write(path))))
