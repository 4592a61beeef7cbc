"""The ops that XLA compiles for a GPU once for each shape of their inputs, whatever the values."""

import tensorflow as tf

# These read only the shape of their inputs.
MEASURES = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})

_OPS = MEASURES | frozenset(
    """
    Abs Add AddN AddV2 Atan2 Ceil Cos DivNoNan Erf Erfc Exp Expm1 Floor FloorDiv FloorMod Log Log1p Maximum
    Minimum Mul MulNoNan Neg Pow RealDiv Reciprocal Round Rsqrt RsqrtGrad Sign Sin Sqrt SqrtGrad Square
    SquaredDifference Sub Elu EluGrad LeakyRelu LeakyReluGrad LogSoftmax Relu ReluGrad Sigmoid SigmoidGrad
    Softmax Softplus SoftplusGrad Tanh TanhGrad SoftmaxCrossEntropyWithLogits
    SparseSoftmaxCrossEntropyWithLogits
    Equal Greater GreaterEqual IsFinite IsInf IsNan Less LessEqual LogicalAnd LogicalNot LogicalOr NotEqual
    Select SelectV2 BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift Cast Const ComplexAbs Imag Real RFFT
    All Any ArgMax ArgMin Cumsum Max Mean Min Prod Sum UnsortedSegmentSum
    BatchMatMulV2 BiasAdd BiasAddGrad Conv2D Conv2DBackpropFilter Conv2DBackpropInput DepthwiseConv2dNative
    DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput Einsum MatMul
    BroadcastArgs BroadcastGradientArgs BroadcastTo ConcatOffset ConcatV2 DynamicStitch ExpandDims Fill
    GatherNd GatherV2 InvertPermutation MirrorPad OneHot Pack Pad PadV2 Range Reshape ReverseSequence
    ReverseV2 ScatterNd Slice Split SplitV Squeeze StridedSlice StridedSliceGrad Tile Transpose Unpack
    """.split()  # noqa: SIM905
)

# The inputs whose values XLA must know when it compiles. A batch's values there would compile it anew.
_SIZES = frozenset(
    """
    axis begin concat_dim delta depth dim dimension dims end fft_length filter_sizes input_sizes limit
    multiples num_segments paddings perm reduction_indices s0 s1 shape size size_splits split_dim start
    strides
    """.split()  # noqa: SIM905
)
_ONLY_FOR_SIZES = frozenset({"DynamicStitch", "InvertPermutation"})


def is_mergeable(op: tf.Operation) -> bool:
    return op.type in _OPS


def size_inputs(op: tf.Operation) -> list[tf.Tensor]:
    """Those of `op`'s inputs that must follow from shapes alone."""
    if op.type in _ONLY_FOR_SIZES:
        return list(op.inputs)
    remaining, found = iter(op.inputs), []
    for argument in op.op_def.input_arg:
        count = op.get_attr(argument.number_attr) if argument.number_attr else 1
        tensors = [next(remaining) for _ in range(count)]
        found += tensors if argument.name in _SIZES else []
    return found
