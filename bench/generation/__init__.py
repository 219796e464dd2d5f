"""Times prefill and decode of a Llama beside llama.cpp and OpenVINO."""
