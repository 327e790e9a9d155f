"""An example for each common op: one call of the builder `b`, by opcode."""

_MATRIX = "[[1, 2, 3], [4, 5, 6]]"

EXAMPLES = {
    "add": "b.add([1, 2, 3], [10, 20, 30])",
    "bitcast-convert": 'b.bitcast_convert([1.0, -0.0], "u32")',
    "broadcast": "b.broadcast([1, 2], [2, 3], dimensions=[0])",
    "call": "b.call([[1, 2, 3]], lambda x: x * x)",
    "clamp": "b.clamp(0, [-5, 3, 12], 9)",
    "compare": 'b.compare([1.0, 2.0, float("nan")], [2.0, 2.0, 2.0], "GE")',
    "concatenate": f"b.concatenate([{_MATRIX}, [[7], [8]]], 1)",
    "conditional": "b.conditional(b.constant(True), [5, 7], [lambda x: -x, lambda y: y * 2])",
    "constant": 'b.constant([1, 2, 3], "u8")',
    "convert": 'b.convert([1.9, -1.9, 1000.0], "s8")',
    "convolution": 'b.convolution([[[1.0, 2.0, 4.0, 8.0]]], [[[-1.0, 1.0]]], "bf0_oi0->bf0")',
    "divide": "b.divide([7, -7, 7], [2, 2, 0])",
    "dot": f"b.dot({_MATRIX}, [1, 10, 100], contracting=([1], [0]))",
    "dynamic-slice": "b.dynamic_slice([10, 20, 30, 40], [3], sizes=[2])",
    "dynamic-update-slice": "b.dynamic_update_slice([10, 20, 30, 40], [1, 2], [1])",
    "exponential": 'b.exp([0.0, -float("inf")])',
    "gather": f"""b.gather(
    {_MATRIX},
    [[1], [0], [1]],  # The rows to take.
    hlo.types.GatherDimensionNumbers(
        offset_dims=[1], collapsed_slice_dims=[0], start_index_map=[0], index_vector_dim=1
    ),
    slice_sizes=[1, 3],
)""",
    "get-tuple-element": "b.get_tuple_element(b.tuple([1, [2.0, 3.0]]), 1)",
    "iota": 'b.iota("s32[2,3]", dimension=1)',
    "maximum": 'b.maximum([-1.0, 2.0, float("nan")], 0.0)',
    "multiply": "b.multiply([1, 2, 3], [10, 20, 30])",
    "pad": "b.pad([1, 2, 3], 0, [(2, 0, 1)])",
    "reduce": f"b.reduce(b.constant({_MATRIX}), 0, [1], b.add)",
    "reduce-window": "b.reduce_window(b.constant([1, 5, 2, 3]), 0, [2], b.maximum, strides=[2])",
    "remainder": "b.remainder([7, -7], [3, 3])",
    "reshape": f"b.reshape({_MATRIX}, [3, 2])",
    "reverse": f"b.reverse({_MATRIX}, [1])",
    "scatter": """b.scatter(
    b.constant([0, 0, 0, 0]),
    [[1], [3], [1]],  # Where each update goes.
    b.constant([10, 20, 30]),
    hlo.types.ScatterDimensionNumbers(
        update_window_dims=[],
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
        index_vector_dim=1,
    ),
    b.add,
)""",
    "select": "b.select([True, False, True], [1, 2, 3], [10, 20, 30])",
    "slice": "b.slice([0, 1, 2, 3, 4, 5], [(1, 6, 2)])",
    "sort": "b.sort(b.constant([2, 3, 1]), 0, lambda left, right: left > right)",
    "subtract": "b.subtract([10, 20, 30], [1, 2, 3])",
    "topk": "b.top_k([2.0, 9.0, 4.0, 7.0], 2)",
    "transpose": f"b.transpose({_MATRIX}, [1, 0])",
    "tuple": "b.tuple([1, [2.0, 3.0]])",
    "while": "b.while_(1, lambda n: n < 100, lambda n: n * 3)",
}
