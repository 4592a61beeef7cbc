import doctest

import pytest
import tensorflow as tf

from asrkit import layers


@pytest.mark.parametrize(
    "name", ["ConformerBlock", "RNNStack", "SpecAugment", "Subsampling", "TransformerBlock"]
)
def test_the_example_in_a_layers_docstring_runs(name):
    layer = getattr(layers, name)
    example = doctest.DocTestParser().get_doctest(layer.__doc__, {"tf": tf, name: layer}, name, None, None)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed
