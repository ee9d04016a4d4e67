/* Which ops follow run-time lengths. Any other is refused if an input has one, so a new op is safe until it is listed.
 * An op that follows only along some axes, or only in some modes, refuses the others itself. */
#include "frontend/onnx/lengths/lengths.h"

#define ALL UINT32_MAX
#define MS "com.microsoft."

static const struct {
    uint32_t inputs; /* a bit for each that may have lengths; the last is for all later ones too */
    bool broadcast;
    const char *ops;
} followers[] = {
    {ALL, true,
     " Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal GeGLU Greater GreaterOrEqual Less LessOrEqual Max"
     " Mean Min Mod Mul Or PRelu Pow Sub Sum SwiGLU Where Xor " MS "QLinearAdd " MS "QLinearMul " MS "QLinearWhere "},
    {3, true, " " MS "SkipLayerNormalization " MS "SkipSimplifiedLayerNormalization "},
    {1, false,
     " Abs Acos Acosh Asin Asinh Atan Atanh BitCast BitwiseNot Cast Ceil Celu Clip Cos Cosh Dropout Elu Erf Exp Expm1"
     " Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu Round"
     " Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
     " " MS "BiasGelu " MS "FastGelu " MS "Gelu " MS "QuickGelu"
     " AffineGrid CenterCropPad Col2Im Det Multinomial"
     " DepthToSpace Expand EyeLike Flatten OneHot Pad Reshape Shape Size Slice SpaceToDepth Split Squeeze Tile TopK"
     " Transpose Trilu Unsqueeze"
     " ArgMax ArgMin CumProd CumSum Hardmax LogCumSumExp LogSoftmax ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp"
     " ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Softmax"
     " BatchNormalization GroupNormalization InstanceNormalization LRN LayerNormalization LpNormalization"
     " MeanVarianceNormalization RMSNormalization SimplifiedLayerNormalization"
     " AveragePool Conv ConvTranspose GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool Resize Upsample"
     " DFT STFT Bernoulli RandomNormalLike RandomUniformLike NonZero Unique"
     " ConvInteger DynamicQuantizeLinear QLinearConv"
     " " MS "DynamicQuantizeMatMul " MS "MatMulBnb4 " MS "MatMulIntegerToFloat " MS "MatMulNBits"
     " " MS "QGemm " MS "QLinearAveragePool " MS "QLinearConv " MS "QLinearGlobalAveragePool " MS "QLinearLeakyRelu"
     " " MS "QLinearSigmoid " MS "QLinearSoftmax "},
    {2, false, " " MS "GatherBlockQuantized "},
    {3, false,
     " CastLike Compress Gather GatherElements GatherND MatMul MatMulInteger"
     " GridSample MaxUnpool ReverseSequence"
     " NonMaxSuppression " MS "FusedMatMul " MS "RotaryEmbedding "},
    {7, false,
     " DequantizeLinear NegativeLogLikelihoodLoss QuantizeLinear RoiAlign SoftmaxCrossEntropyLoss"
     " " MS "DequantizeLinear " MS "QuantizeLinear "},
    {9, false, " CausalConvWithState QLinearMatMul " MS "FusedConv "},
    {0x71, false, " GRU LSTM RNN " MS "DynamicQuantizeLSTM "},
    {0x39, false, " " MS "Attention "},
    {0x121, false, " " MS "QAttention "},
    {0x183, false, " " MS "EmbedLayerNormalization " MS "QEmbedLayerNormalization "},
    {ALL, false,
     " Attention Concat Einsum Gemm If Loop RotaryEmbedding Scan Scatter ScatterElements ScatterND TensorScatter"
     " " MS "FusedGemm " MS "GroupQueryAttention " MS "MultiHeadAttention " MS "QLinearConcat "}};

bool has_input_with_lengths(const onnx_op *o) {
    for (int i = 0; i < o->count; i++)
        if (o->in[i] && o->in[i]->lengths) return true;
    return false;
}

void admit_lengths(onnx_op *o) {
    if (!has_input_with_lengths(o)) return;
    int row = 0;
    while (row < COUNT_OF(followers) && !onnx_is_one_of(o->node, followers[row].ops)) row++;

    uint32_t admitted = row < COUNT_OF(followers) ? followers[row].inputs : 0;
    for (int i = 0; i < o->count; i++)
        if (o->in[i] && o->in[i]->lengths && !(admitted >> min64(i, 31) & 1))
            unsupported(o, "a run-time length in input %d", i + 1);
    if (followers[row].broadcast) meet_broadcasting(o, o->count, o->in, 0);
}
