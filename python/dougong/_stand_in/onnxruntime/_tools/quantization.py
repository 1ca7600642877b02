raise ModuleNotFoundError(
    f"{__name__} is not provided by Dougong; install onnxruntime, and its own is used",
    name=__name__,
)
