"""The C++ library that the driver loads into the program for the cupti engine. `setup.py` builds it."""
