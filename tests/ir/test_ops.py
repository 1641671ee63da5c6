"""Plug-ins rely on the names in `ops`."""

from nncli.ir import ops

RELEASED = """
absolute add arange argmax as_index axes_of broadcast broadcast_shapes cast concat constant cos
cumsum divide equal erf exp expand_dims flip floor_divide for_each_row full is_one less less_equal
linear log log1p logical_and logical_not logical_or lookup mask matches matmul maximum mean minimum
multiply negative_axis number_in pad power real reduce_max reduce_sum relu remainder reshape
shard_sum shard_total show sigmoid sin slice_axis softplus sqrt squeeze stack stop_gradient
subscript subtract sum_rows tanh transpose truth unify where windows
"""


def test_every_released_function_is_still_exported():
    assert [name for name in RELEASED.split() if not callable(getattr(ops, name, None))] == []
