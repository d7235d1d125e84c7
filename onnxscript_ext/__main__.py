"""``python -m onnxscript_ext``."""

from onnxscript_ext.cli import main

if __name__ == "__main__":
    main()
