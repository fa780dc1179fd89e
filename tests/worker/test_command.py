import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.backends.command import fill_in, parse_seconds
from fleetsearch.model.faults import DeviceError, FaultKind


@pytest.mark.parametrize(
    "output",
    [
        '{"seconds": 0.002}',
        'warming up\n{"step": 1}\n  {"seconds": 2e-3, "note": "x"}\r\n{ not json\ndone',
        '{"seconds": 9}\n{"seconds": 0.002}',
        "MatMulResult,1000,1000,1000,2000000000,1.0",
        "MatMulResult,M,N,K,OPS,RATE\nMatMulResult, 1, 1, 1, 4e9, 2\n",
    ],
)
def test_the_time_is_found_among_other_output(output):
    assert parse_seconds(output) == pytest.approx(0.002)


@pytest.mark.parametrize("seconds", ["0", "-1", "NaN", "Infinity", "true", "null", '"soon"', "[1]"])
def test_a_time_that_is_not_positive_is_a_device_error(seconds):
    with pytest.raises(DeviceError, match="no positive time"):
        parse_seconds(f'{{"seconds": 1}}\n{{"seconds": {seconds}}}')


@pytest.mark.parametrize(
    "line", ["", "MatMulResult,1,1,1,2,0", "MatMulResult,1,1,1,-2,-1", "MatMulResult,1"]
)
def test_so_is_no_result(line):
    with pytest.raises(DeviceError) as raised:
        parse_seconds(line)
    assert raised.value.fault.kind == FaultKind.POISONED


@given(
    st.sampled_from(["", "{", '{"seconds":', "MatMulResult,1,1,1,"]),
    st.text("0123456789.,e-}{\n", max_size=9),
)
def test_any_output_gives_a_positive_time_or_a_device_error(start, rest):
    try:
        seconds = parse_seconds(start + rest)
    except DeviceError:
        return
    assert 0 < seconds < float("inf")


def test_a_template_is_split_before_it_is_filled_in():
    words = fill_in("""'my prog' --size={m}x{m} '{"a": {x}}' {name}""", m=8, name="a b; {m}")
    assert words == ["my prog", "--size=8x8", '{"a": {x}}', "a b; {m}"]
