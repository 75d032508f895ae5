#pragma once

/*
 * Compiles a static function for each width of vector, with the same results, and picks one as the
 * program is loaded. That is too early for a sanitizer.
 */
#if defined(__x86_64__) && !defined(SANITIZED)
#define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORISED
#endif
