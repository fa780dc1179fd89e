import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.backends.external import children
from fleetsearch.backends.external.command import CommandBackend, fill_in, parse_seconds
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape

SHAPE = Shape(1, 1, 1)


@pytest.mark.parametrize(
    "output",
    [
        '{"seconds": 0.002}',
        'warming up\n{"step": 1}\n  {"seconds": 2e-3, "note": "x"}\r\n{ not json\ndone',
        '{"seconds": 9}\n{"seconds": 0.002}',
        "MatMulResult,1,1,1,2000000000,1.0",
        "MatMulResult,M,N,K,OPS,RATE\nMatMulResult, 1, 1, 1, 4e9, 2\n",
        '{"seconds": 9}\n{"seconds": .002, "error": nan, "m": 1}',
        '{"seconds": 0.002, "k": 1}\n{"seconds": 9, "k": 2}\nMatMulResult,1,2,1,4,1',
    ],
)
def test_the_time_is_found_among_other_output(output):
    assert parse_seconds(output, SHAPE) == pytest.approx(0.002)


@pytest.mark.parametrize(
    "seconds",
    [
        "0",
        "-1",
        "NaN",
        "nan",
        "-nan",
        "inf",
        "1,5",
        "",
        "1e999",
        "Infinity",
        "true",
        "null",
        '"soon"',
        "[1]",
    ],
)
def test_a_time_that_is_not_positive_is_a_device_error(seconds):
    with pytest.raises(DeviceError, match="no positive time"):
        parse_seconds(f'{{"seconds": 1}}\n{{"seconds": {seconds}}}', SHAPE)


@pytest.mark.parametrize(
    "line", ["", "MatMulResult,1,1,1,2,0", "MatMulResult,1,1,1,-2,-1", "MatMulResult,1"]
)
def test_so_is_no_result(line):
    with pytest.raises(DeviceError) as raised:
        parse_seconds(line, SHAPE)
    assert raised.value.fault.kind == FaultKind.POISONED


@given(
    st.sampled_from(["", "{", '{"seconds":', "MatMulResult,1,1,1,"]),
    st.text("0123456789.,e-}{\n", max_size=9),
)
def test_any_output_gives_a_positive_time_or_a_device_error(start, rest):
    try:
        seconds = parse_seconds(start + rest, SHAPE)
    except DeviceError:
        return
    assert 0 < seconds < float("inf")


def test_a_template_is_split_before_it_is_filled_in():
    words = fill_in("""'my prog' --size={m}x{m} '{"a": {x}}' {name}""", m=8, name="a b; {m}")
    assert words == ["my prog", "--size=8x8", '{"a": {x}}', "a b; {m}"]


@pytest.mark.parametrize("line", ["MatMulResult,1,1,2,4,1", '{"seconds": 1, "n": 8}'])
def test_a_line_for_another_shape_is_a_fault(line):
    with pytest.raises(DeviceError, match="another shape than 1x1x1"):
        parse_seconds(line, SHAPE)


def test_a_last_line_that_was_cut_short_does_not_give_way_to_an_earlier_one():
    with pytest.raises(DeviceError, match="no positive time"):
        parse_seconds('{"seconds": 1}\n{"seconds": 0.00', SHAPE)


def test_only_the_end_of_the_output_is_kept_and_a_background_child_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(children, "KEPT_OUTPUT_BYTES", 9)
    program = "sleep 600 & seq 100000; echo why >&2; exit 3"
    assert children.run_program(["sh", "-c", program]) == (3, "9\n100000\n", "why\n")


def test_a_program_is_given_the_batch_or_not_run():
    def product(command):
        return CommandBackend(Setup("command", command=command), 0).prepare_gemm(batch, 0)

    batch = Gemm(SHAPE, batch=4)
    assert product("""echo '{"seconds": {batch}}'""").run(1) == 4
    with pytest.raises(DeviceError, match=r"infeasible: --command has no \{batch\}"):
        product("true")
