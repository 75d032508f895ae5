#include "ipc/store/initializer.h"

#include <float.h>

#include "ipc/numeric/floats.h"
#include "ipc/store/fields.h"

/* The deviation of a standard normal that is cut off at 2. */
#define TRUNCATED_DEVIATION 0.87962566103423978

/* A variable is drawn as rows of this many, whose keys count from 0. */
#define BLOCK 1024

static const char *const kind_names[] = {
    [SHOAL_INIT_DEFAULT] = "the default initializer",
    [SHOAL_INIT_ZEROS] = "the zeros initializer",
    [SHOAL_INIT_ONES] = "the ones initializer",
    [SHOAL_INIT_CONSTANT] = "the constant initializer",
    [SHOAL_INIT_UNIFORM] = "the uniform initializer",
    [SHOAL_INIT_NORMAL] = "the normal initializer",
    [SHOAL_INIT_TRUNCATED_NORMAL] = "the truncated normal initializer",
    [SHOAL_INIT_VARIANCE_SCALING] = "the variance scaling initializer",
    [SHOAL_INIT_GLOROT_UNIFORM] = "the Glorot uniform initializer",
    [SHOAL_INIT_GLOROT_NORMAL] = "the Glorot normal initializer",
    [SHOAL_INIT_UNIT_SCALING] = "the unit scaling initializer",
};

int initializer_check(const shoal_initializer *initializer)
{
    const shoal_initializer *in = initializer;
    const uint32_t normals = KIND_BIT(SHOAL_INIT_NORMAL) | KIND_BIT(SHOAL_INIT_TRUNCATED_NORMAL);
    const uint32_t scaling = KIND_BIT(SHOAL_INIT_VARIANCE_SCALING);
    const double huge = FLT_MAX / 8;
    const struct field fields[] = {
        {"fan", scaling, in->fan, SHOAL_FAN_IN, SHOAL_FAN_MEAN},
        {"distribution", scaling, in->distribution, SHOAL_INIT_UNIFORM,
         SHOAL_INIT_TRUNCATED_NORMAL},
        {"value", KIND_BIT(SHOAL_INIT_CONSTANT), isnan(in->value) ? 1 : in->value, -INFINITY,
         INFINITY},
        {"low", KIND_BIT(SHOAL_INIT_UNIFORM), in->low, -huge, huge},
        {"high", KIND_BIT(SHOAL_INIT_UNIFORM), in->high, -huge, huge},
        {"mean", normals, in->mean, -huge, huge},
        {"stddev", normals, in->stddev, 0, huge},
        {"scale", scaling | KIND_BIT(SHOAL_INIT_UNIT_SCALING), in->scale, 0, huge},
    };
    int rc;

    if ((unsigned)in->kind >= ARRAY_SIZE(kind_names))
        return fail(SHOAL_ERR_INVALID, "%d is not a shoal_initializer_kind", (int)in->kind);
    if ((rc = fields_check(kind_names[in->kind], in->kind, fields, ARRAY_SIZE(fields))))
        return rc;
    if ((in->low != 0 || in->high != 0) && in->low >= in->high)
        return fail(SHOAL_ERR_INVALID, "%s needs low (%g) below high (%g)", kind_names[in->kind],
                    in->low, in->high);
    return reserved_check("the initializer", in->reserved, ARRAY_SIZE(in->reserved));
}

static double product(int count, const int64_t *sizes)
{
    double all = 1;

    for (int i = 0; i < count; i++)
        all *= (double)sizes[i];
    return all;
}

static double fan_of(shoal_fan fan, int ndim, const int64_t *shape)
{
    double out = ndim ? product(ndim - 2, shape) * (double)shape[ndim - 1] : 1;
    double in = ndim > 1 ? product(ndim - 1, shape) : out;

    return fmax(1, fan == SHOAL_FAN_IN ? in : fan == SHOAL_FAN_OUT ? out : (in + out) / 2);
}

static shoal_initializer with_variance(shoal_initializer_kind distribution, double variance)
{
    if (distribution == SHOAL_INIT_UNIFORM)
        return (shoal_initializer){distribution, .low = -sqrt(3 * variance),
                                   .high = sqrt(3 * variance)};
    if (distribution == SHOAL_INIT_NORMAL)
        return (shoal_initializer){distribution, .stddev = sqrt(variance)};
    return (shoal_initializer){SHOAL_INIT_TRUNCATED_NORMAL,
                               .stddev = sqrt(variance) / TRUNCATED_DEVIATION};
}

/* The same as a constant, uniform or normal one, with no defaults left. */
static shoal_initializer simplify(shoal_initializer in, int ndim, const int64_t *shape)
{
    double scale = in.scale != 0 ? in.scale : 1;

    switch (in.kind) {
    case SHOAL_INIT_ZEROS:
    case SHOAL_INIT_ONES:
        return (shoal_initializer){SHOAL_INIT_CONSTANT, .value = in.kind == SHOAL_INIT_ONES};
    case SHOAL_INIT_VARIANCE_SCALING:
        return with_variance(in.distribution, scale / fan_of(in.fan, ndim, shape));
    case SHOAL_INIT_GLOROT_UNIFORM:
        return with_variance(SHOAL_INIT_UNIFORM, 1 / fan_of(SHOAL_FAN_MEAN, ndim, shape));
    case SHOAL_INIT_GLOROT_NORMAL:
        return with_variance(SHOAL_INIT_TRUNCATED_NORMAL, 1 / fan_of(SHOAL_FAN_MEAN, ndim, shape));
    case SHOAL_INIT_UNIT_SCALING:
        return with_variance(SHOAL_INIT_UNIFORM, scale * scale / fmax(1, product(ndim - 1, shape)));
    default:
        in.high = in.low == 0 && in.high == 0 ? 1 : in.high;
        in.stddev = in.stddev != 0 ? in.stddev : 1;
        return in;
    }
}

struct float_format {
    int digits, least_exponent; /* of a normal number, as frexp() counts */
    double largest;
};

static struct float_format format_of(shoal_dtype dtype)
{
    switch (dtype) {
    case SHOAL_FLOAT16:
        return (struct float_format){11, -13, 65504};
    case SHOAL_BFLOAT16:
        return (struct float_format){8, FLT_MIN_EXP, 0x1.fep127};
    case SHOAL_FLOAT8_E4M3FN:
        return (struct float_format){4, -5, 448};
    case SHOAL_FLOAT8_E5M2:
        return (struct float_format){3, -13, 57344};
    default:
        return (struct float_format){FLT_MANT_DIG, FLT_MIN_EXP, FLT_MAX};
    }
}

/* Rounds to a finite value of the format, by floor(), ceil() or rint(). */
static double round_to(struct float_format format, double x, double (*to_whole)(double))
{
    int exponent = (int)fmax(logb(x) + 1, format.least_exponent) - format.digits;

    return fmax(-format.largest,
                fmin(format.largest, ldexp(to_whole(ldexp(x, -exponent)), exponent)));
}

static int shape_floats(const shoal_initializer *in, shoal_dtype dtype, struct filler *filler)
{
    const struct float_format format = format_of(dtype);
    double least = -format.largest, most = format.largest;

    if (in->kind == SHOAL_INIT_CONSTANT) {
        bool is_finite = isfinite(in->value), holds_infinity = shoal_dtype_size(dtype) > 1;

        if (dtype != SHOAL_FLOAT64 && (is_finite ? fabs(in->value) > most : !holds_infinity))
            return fail(SHOAL_ERR_INVALID, "%s cannot hold the constant %g",
                        shoal_dtype_name(dtype), in->value);
        filler->offset = (float)(is_finite ? round_to(format, in->value, rint) : in->value);
        return 0;
    }
    filler->distribution = in->kind == SHOAL_INIT_UNIFORM  ? DRAW_UNIFORM
                           : in->kind == SHOAL_INIT_NORMAL ? DRAW_NORMAL
                                                           : DRAW_TRUNCATED;
    filler->offset = (float)(in->kind == SHOAL_INIT_UNIFORM ? in->low : in->mean);
    filler->scale = (float)(in->kind == SHOAL_INIT_UNIFORM ? in->high - in->low : in->stddev);
    if (in->kind != SHOAL_INIT_NORMAL) {
        bool is_uniform = in->kind == SHOAL_INIT_UNIFORM;

        least = round_to(format, is_uniform ? in->low : in->mean - 2 * in->stddev, ceil);
        most = round_to(
            format, is_uniform ? nextafter(in->high, in->low) : in->mean + 2 * in->stddev, floor);
    }
    /* A range too narrow to have a value of the dtype gets one beside it. */
    filler->least = (float)fmin(least, most);
    filler->most = (float)most;
    return 0;
}

static int shape_integers(const shoal_initializer *in, shoal_dtype dtype, struct filler *filler)
{
    const bool is_signed = dtype >= SHOAL_INT8 && dtype <= SHOAL_INT64;
    const double end =
        dtype == SHOAL_BOOL ? 2 : ldexp(1, 8 * (int)shoal_dtype_size(dtype) - is_signed);
    const bool is_uniform = in->kind == SHOAL_INIT_UNIFORM;
    const double low = is_uniform ? in->low : in->value;

    if (low != floor(low) || low < (is_signed ? -end : 0) || low >= end)
        return fail(SHOAL_ERR_INVALID, "%s cannot hold the initializer's %g",
                    shoal_dtype_name(dtype), low);
    if (is_uniform && (in->high != floor(in->high) || in->high > end))
        return fail(SHOAL_ERR_INVALID, "a range of %s cannot end at %g", shoal_dtype_name(dtype),
                    in->high);
    filler->exact = low;
    if (is_uniform) {
        filler->distribution = DRAW_UNIFORM;
        filler->choices = in->high - low < 0x1p64 ? (uint64_t)(in->high - low) : UINT64_MAX;
    }
    return 0;
}

static NOINLINE int make(shoal_initializer asked, const char *name, shoal_dtype dtype, int ndim,
                         const int64_t *shape, struct filler *filler)
{
    shoal_initializer simple = simplify(asked, ndim, shape);

    *filler = (struct filler){.stream = hash_bytes(name, strlen(name), asked.seed),
                              .exact = simple.value};
    if (dtype_is_floating(dtype))
        return shape_floats(&simple, dtype, filler);
    if (asked.kind > SHOAL_INIT_UNIFORM)
        return fail(SHOAL_ERR_INVALID, "%s is for floating-point values, not %s",
                    kind_names[asked.kind], shoal_dtype_name(dtype));
    return shape_integers(&simple, dtype, filler);
}

int filler_make(const shoal_initializer *initializer, shoal_initializer_kind otherwise,
                const char *name, shoal_dtype dtype, int ndim, const int64_t *shape,
                struct filler *filler)
{
    shoal_initializer asked = *initializer;
    int rc = initializer_check(initializer);
    uint32_t mode;

    if (rc)
        return rc;
    asked.kind = asked.kind ? asked.kind : otherwise;
    mode = float_mode_enter();
    rc = make(asked, name, dtype, ndim, shape, filler);
    float_mode_leave(mode);
    return rc;
}

static uint8_t to_float8(shoal_dtype dtype, float value)
{
    const struct float_format format = format_of(dtype);
    double magnitude = fabs(round_to(format, value, rint));
    int exponent = (int)fmax(logb(magnitude) + 1, format.least_exponent);

    /* A normal number's leading digit carries into the exponent's bits. */
    return (signbit(value) ? 0x80 : 0) |
           (((exponent - format.least_exponent) << (format.digits - 1)) +
            (int)ldexp(magnitude, format.digits - exponent));
}

static void fill_integers(const struct filler *filler, uint64_t stream, uint32_t first,
                          size_t count, size_t size, uint8_t *to)
{
    uint64_t low = filler->exact < 0 ? (uint64_t)(int64_t)filler->exact : (uint64_t)filler->exact;

    for (size_t i = 0; i < count; i++) {
        unsigned __int128 bits = hash_mix(hash_combine(stream, first + i));
        uint64_t value = low + (uint64_t)(bits * filler->choices >> 64);

        memcpy(to + i * size, &value, size);
    }
}

static NOINLINE void fill_block(const struct filler *filler, uint64_t stream, uint32_t first,
                                size_t count, shoal_dtype dtype, void *to)
{
    float drawn[BLOCK];

    if (is_row_dtype(dtype)) {
        row_kernels->draw(filler, stream, first, count, dtype, to);
    } else if (!dtype_is_floating(dtype)) {
        fill_integers(filler, stream, first, count, shoal_dtype_size(dtype), to);
    } else {
        row_kernels->draw(filler, stream, first, count, SHOAL_FLOAT32, drawn);
        for (size_t i = 0; i < count; i++)
            if (dtype == SHOAL_FLOAT64)
                ((double *)to)[i] =
                    filler->distribution == DRAW_CONSTANT ? filler->exact : drawn[i];
            else
                ((uint8_t *)to)[i] = to_float8(dtype, drawn[i]);
    }
}

void filler_elements(const struct filler *filler, uint64_t first, uint64_t count, shoal_dtype dtype,
                     void *to)
{
    const size_t size = shoal_dtype_size(dtype);
    uint32_t mode = float_mode_enter();

    if (filler->distribution == DRAW_CONSTANT && filler->exact == 0 && filler->offset == 0) {
        memset(to, 0, count * size);
        count = 0;
    }
    for (uint64_t done = 0, n; done < count; done += n) {
        uint64_t index = first + done;

        n = min_u64(count - done, BLOCK - index % BLOCK);
        fill_block(filler, filler_stream(filler, index / BLOCK), index % BLOCK, n, dtype,
                   (char *)to + done * size);
    }
    float_mode_leave(mode);
}
