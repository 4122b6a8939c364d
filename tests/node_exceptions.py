"""The node tests that Ingot does not pass, by reason. These lists may only shrink."""

# Each of these must be refused with an error that says what is not supported.
REFUSED = {
    "Optimisers are for training.": [
        "test_adagrad",
        "test_adagrad_multiple",
        "test_adam",
        "test_adam_multiple",
        "test_momentum",
        "test_nesterov_momentum",
        "test_momentum_multiple",
    ],
    "The domain ai.onnx.ml holds classical models, and not neural networks.": [
        "test_ai_onnx_ml_array_feature_extractor",
        "test_ai_onnx_ml_binarizer",
        "test_ai_onnx_ml_label_encoder_string_int",
        "test_ai_onnx_ml_label_encoder_string_int_no_default",
        "test_ai_onnx_ml_label_encoder_tensor_mapping",
        "test_ai_onnx_ml_label_encoder_tensor_value_only_mapping",
        "test_ai_onnx_ml_tree_ensemble_single_tree",
        "test_ai_onnx_ml_tree_ensemble_set_membership",
    ],
    "The subgraphs that change the scores or weights of this preview operator are not run.": [
        "test_flexattention_score_mod",
        "test_flexattention_prob_mod",
        "test_flexattention_causal_mask",
        "test_flexattention_soft_cap",
        "test_flexattention_relative_positional",
    ],
    "There is no decoder for JPEG 2000.": [
        "test_image_decoder_decode_jpeg2k_rgb",
    ],
}

# Each of these must run, and differ from expected values that are not what its model defines.
DISPUTED = {
    "It counts the overhang of ceil_mode as padding. PyTorch, onnxruntime and Ingot do not.": [
        "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    ],
    (
        "It expects the precision of the fused operator from Log(ReduceSum(Exp(x))), whose sum rounds to 1. "
        "The package's own evaluator gives 0, as Ingot does."
    ): [
        "test_logsoftmax_small_log_probability_float32_axis_0_expanded",
        "test_logsoftmax_small_log_probability_float32_axis_0_expanded_ver18",
        "test_logsoftmax_small_log_probability_float32_axis_1_expanded",
        "test_logsoftmax_small_log_probability_float32_axis_1_expanded_ver18",
        "test_logsoftmax_small_log_probability_float32_axis_-1_expanded",
        "test_logsoftmax_small_log_probability_float32_axis_-1_expanded_ver18",
        "test_logsoftmax_small_log_probability_float64_axis_0_expanded",
        "test_logsoftmax_small_log_probability_float64_axis_0_expanded_ver18",
        "test_logsoftmax_small_log_probability_float64_axis_1_expanded",
        "test_logsoftmax_small_log_probability_float64_axis_1_expanded_ver18",
        "test_logsoftmax_small_log_probability_float64_axis_-1_expanded",
        "test_logsoftmax_small_log_probability_float64_axis_-1_expanded_ver18",
    ],
    "It expects the rounding noise of numpy's float32 transform where the exact result is 0.": [
        "test_dft_inverse_opset19",
        "test_dft_inverse",
    ],
    "It expects the draws of numpy's generator, and ONNX does not say what a seed gives.": [
        "test_bernoulli_seed",
        "test_bernoulli_seed_expanded",
        "test_training_dropout_default",
        "test_training_dropout_default_mask",
        "test_training_dropout",
        "test_training_dropout_mask",
    ],
}

# The same, for the reference alone, which rounds after every operator. The CPU keeps float32 between them.
DISPUTED_ON_REFERENCE = {
    "It expects a float16 sum not to round to 1, as it does in the package's own evaluator.": [
        "test_logsoftmax_small_log_probability_float16_axis_0_expanded",
        "test_logsoftmax_small_log_probability_float16_axis_0_expanded_ver18",
        "test_logsoftmax_small_log_probability_float16_axis_1_expanded",
        "test_logsoftmax_small_log_probability_float16_axis_1_expanded_ver18",
        "test_logsoftmax_small_log_probability_float16_axis_-1_expanded",
        "test_logsoftmax_small_log_probability_float16_axis_-1_expanded_ver18",
    ],
    "It expects the rounding of numpy's float16 softmax, step by step, to within one last place.": [
        "test_attention_4d_causal_fp16_expanded",
    ],
}

# These may match by chance, so only their types and shapes are checked.
UNSEEDED = {
    "It draws random numbers without a seed.": [
        "test_bernoulli",
        "test_bernoulli_expanded",
        "test_bernoulli_double",
        "test_bernoulli_double_expanded",
    ],
}
