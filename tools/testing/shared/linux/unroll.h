/* SPDX-License-Identifier: GPL-2.0 */
#define unrolled_full
