"""The form that most runtimes and quantisers take."""

from onnxscript_ext.targets.lowerings.loops import give_condition
from onnxscript_ext.targets.target import Target

TARGET = Target("portable", lowerings=(give_condition,))
