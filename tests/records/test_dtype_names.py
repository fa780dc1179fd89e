"""Types under the names that other libraries give them."""

import ml_dtypes
import numpy as np
import pytest

from fleetsearch.fleet.options import DTYPES
from fleetsearch.records.dtype_names import dtype_name
from fleetsearch.records.errors import InputError
from fleetsearch_kernels import dtypes


def test_each_type_answers_to_its_own_name_and_to_its_operands():
    assert [dtype_name(name.upper()) for name in dtypes.DTYPES] == list(DTYPES)
    for name, kind in dtypes.DTYPES.items():
        spellings = kind.operand, kind.operand.type, f"torch.{kind.operand}", f"np.{kind.operand}"
        assert set(map(dtype_name, spellings)) == {"fp32" if name == "tf32" else name}


@pytest.mark.parametrize("given", ["", "uint8", np.int32, ml_dtypes.float8_e5m2, float, 16])
def test_another_type_is_never_taken_for_one_of_ours(given):
    with pytest.raises(InputError, match="unknown --dtype"):
        dtype_name(given)


def test_the_sizes_known_without_ml_dtypes_are_its_own():
    for kind in dtypes.DTYPES.values():
        assert kind.operand_bytes == kind.operand.itemsize
        assert kind.output_bytes == kind.output.itemsize


def test_the_names_known_to_the_options_are_the_real_ones():
    assert tuple(dtypes.DTYPES) == DTYPES
