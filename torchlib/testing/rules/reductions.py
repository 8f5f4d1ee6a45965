from torchlib.testing import plant

RULES = [
    plant(["sum", "nansum", "prod", "mean", "nanmean", "var", "std", "var_mean", "std_mean"]),
    plant(["amax", "amin", "aminmax", "argmax", "argmin", "max.reduction_*", "min.reduction_*"]),
    plant(["all", "any", "count_nonzero", "cumsum", "cumprod", "logsumexp", "logcumsumexp"]),
    plant(["softmax", "log_softmax", "linalg.vector_norm", "trace"]),
]
