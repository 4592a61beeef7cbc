from tests.runtime.conftest import machine as machine
