# SPDX-License-Identifier: GPL-2.0
"""Fetches, patches, builds and boots the kernel. Runs under scripts/in-toolchain."""
