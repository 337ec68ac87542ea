//! Operators that behave alike, as far as shapes and rows go.

/// Each element of the result comes from the elements at its own place in the inputs, which are broadcast.
pub(super) fn is_elementwise(operator: &str) -> bool {
    const NAMES: &str = "Abs Acos Acosh Add And Asin Asinh Atan Atanh BiasGelu BitShift BitwiseAnd BitwiseNot BitwiseOr \
        BitwiseXor Binarizer Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp FastGelu Floor Gelu Greater \
        GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod \
        Mul Neg Not Or PRelu Pow QLinearAdd QLinearLeakyRelu QLinearMul QLinearSigmoid QuickGelu Reciprocal Relu Round \
        Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor";
    NAMES.split(' ').any(|name| name == operator)
}

/// The result has the first input's elements in their order, in another shape.
pub(super) fn is_reshaping(operator: &str) -> bool {
    matches!(operator, "Flatten" | "Reshape" | "Squeeze" | "Unsqueeze")
}

pub(super) fn is_reduction(operator: &str) -> bool {
    let kind = operator.strip_prefix("Reduce").unwrap_or("");
    matches!(kind, "L1" | "L2" | "LogSum" | "LogSumExp" | "Max" | "Mean" | "Min" | "Prod" | "Sum" | "SumSquare")
}

/// It normalises over its `axis` and all those after it.
pub(super) fn is_layer_norm(operator: &str) -> bool {
    matches!(operator, "LayerNormalization" | "RMSNormalization" | "SimplifiedLayerNormalization")
}

/// It adds its first two inputs, and normalises over the last axis.
pub(super) fn is_skip_norm(operator: &str) -> bool {
    matches!(operator, "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization")
}

/// It normalises each of a batch, and keeps the shape.
pub(super) fn is_batch_norm(operator: &str) -> bool {
    const NAMES: &str =
        "BatchNormalization GroupNorm GroupNormalization Imputer InstanceNormalization LRN Normalizer Scaler";
    NAMES.split(' ').any(|name| name == operator)
}

pub(super) fn is_softmax(operator: &str) -> bool {
    matches!(operator, "Hardmax" | "LogSoftmax" | "Softmax")
}

pub(super) fn is_convolution(operator: &str) -> bool {
    matches!(operator, "Conv" | "ConvInteger" | "ConvTranspose" | "FusedConv" | "QLinearConv")
}

pub(super) fn is_pool(operator: &str) -> bool {
    matches!(operator, "AveragePool" | "LpPool" | "MaxPool" | "QLinearAveragePool")
}

pub(super) fn is_global_pool(operator: &str) -> bool {
    matches!(operator, "GlobalAveragePool" | "GlobalLpPool" | "GlobalMaxPool" | "QLinearGlobalAveragePool")
}

pub(super) fn is_recurrent(operator: &str) -> bool {
    matches!(operator, "GRU" | "LSTM" | "RNN")
}

/// It gives a label and a row of scores for each row of features.
pub(super) fn is_classifier(operator: &str) -> bool {
    matches!(operator, "LinearClassifier" | "SVMClassifier" | "TreeEnsembleClassifier")
}

pub(super) fn is_regressor(operator: &str) -> bool {
    matches!(operator, "LinearRegressor" | "SVMRegressor" | "TreeEnsemble" | "TreeEnsembleRegressor")
}

/// The place of the right-hand side of a product of matrices.
pub(super) fn right_factor(operator: &str) -> Option<usize> {
    match operator {
        "FusedMatMul" | "MatMul" | "MatMulInteger" | "MatMulIntegerToFloat" | "Gemm" | "FusedGemm" => Some(1),
        "QLinearMatMul" | "QGemm" => Some(3),
        _ => None,
    }
}

pub(in crate::onnx) const RANDOM: &[&str] =
    &["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"];
