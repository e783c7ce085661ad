// Metal's types and standard library. The compiler includes this before every source.
#pragma once
#pragma clang system_header

#include "base.h"
#include "scalars.h"
#include "traits.h"
#include "bfloat.h"
#include "vectors.h"
#include "wide_vectors.h"
#include "array.h"
#include "numeric_limits.h"
#include "as_type.h"
#include "sync.h"
#include "atomics.h"
#include "repairs.h"
#include "logging.h"
#include "uniform.h"
#include "indirect_arguments.h"

// library_subset.py says which of these a source can do without.
#ifndef __MT_WITHOUT_MATRICES
#include "matrices.h"
#endif
#ifndef __MT_WITHOUT_MATH
#include "math.h"
#endif
#ifndef __MT_WITHOUT_SIMD
#include "simd.h"
#endif
#ifndef __MT_WITHOUT_TEXTURES
#include "packed_pixels.h"
#include "textures.h"
#endif
