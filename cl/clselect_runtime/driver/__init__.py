"""All code that calls pyopencl. Importing this package sets the environment variables that drivers read on loading."""

from clselect_runtime.driver.environment import prepare_environment

prepare_environment()
