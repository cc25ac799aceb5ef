"""Nearest centres on an NVIDIA GPU. Triton kernels compute, and PyTorch holds the memory.

Nothing here is imported until a job asks for the device.
"""
