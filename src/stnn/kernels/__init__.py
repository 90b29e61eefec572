"""Building blocks of compiled code: compiler configuration, sorting, selection and SIMD."""
