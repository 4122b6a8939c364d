// Element types, packs of them, and the core's elementwise operators.

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
struct bfloat16 { u16 bits; };
struct boolean { u8 byte; };

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_float = same<T, float> || same<T, double>;
template <class T> constexpr bool is_signed = T(-1) < T(0);

template <class To, class From> INLINE To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    union { From from; To to; } both{from};
    return both.to;
}

constexpr float LOG2_E = 1.44269504f;

INLINE float infinity() { return bit_cast<float>(0x7f800000u); }

// The ends of a type's order.
template <class T> INLINE T highest() {
    if constexpr (is_float<T>) return infinity();
    else return T(~0ull >> (64 - 8 * sizeof(T) + is_signed<T>));
}

template <class T> INLINE T lowest() {
    if constexpr (is_float<T>) return -infinity();
    else return is_signed<T> ? T(-1 - i64(highest<T>())) : T(0);
}

// Converts as the core's cast does.
template <class To, class From> INLINE To convert(From x) {
    if constexpr (same<To, From>) return x;
    else if constexpr (same<From, half>) return convert<To>(widen(x));
    else if constexpr (same<From, bfloat16>) return convert<To>(bit_cast<float>(u32(x.bits) << 16));
    else if constexpr (same<From, boolean>) return convert<To>(x.byte != 0);
    else if constexpr (same<To, half>) return {u16(narrow_pair(float(x), 0))};
    else if constexpr (same<To, bfloat16>) {
        u32 bits = bit_cast<u32>(float(x));
        return {u16(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
    }
    else if constexpr (same<To, boolean>) return {x != From(0)};
    else if constexpr (is_float<From> && !is_float<To> && !same<To, bool>)
        return x != x ? 0 : x <= From(lowest<To>()) ? lowest<To>() : x >= From(highest<To>()) ? highest<To>() : To(x);
    else return To(x);
}

// Neighbouring elements, which a thread reads and writes at once.
template <class T, int N> struct Pack {
    T items[N];
    INLINE T& operator[](int i) { return items[i]; }
    INLINE const T& operator[](int i) const { return items[i]; }
};

template <int BYTES> struct alignas(BYTES < 16 ? BYTES : 16) Raw { u32 words[BYTES / 4]; };
template <> struct Raw<2> { u16 word; };
template <> struct Raw<1> { u8 word; };

template <class To, int N, class From> INLINE Pack<To, N> convert_pack(Pack<From, N> from) {
    if constexpr (same<To, half> && same<From, float> && N % 2 == 0) {
        Pack<u32, N / 2> pairs;
        UNROLL for (int i = 0; i < N / 2; i++) pairs[i] = narrow_pair(from[2 * i], from[2 * i + 1]);
        return bit_cast<Pack<half, N>>(pairs);
    } else {
        Pack<To, N> to;
        UNROLL for (int i = 0; i < N; i++) to[i] = convert<To>(from[i]);
        return to;
    }
}

// Both need an address that is a multiple of the pack's size, or of 16.
template <class To, int N, class T> INLINE Pack<To, N> load(const T* address) {
    return convert_pack<To>(bit_cast<Pack<T, N>>(*reinterpret_cast<const Raw<sizeof(T) * N>*>(address)));
}

template <class T, int N, class From> INLINE void store(T* address, Pack<From, N> pack) {
    *reinterpret_cast<Raw<sizeof(T) * N>*>(address) = bit_cast<Raw<sizeof(T) * N>>(convert_pack<T>(pack));
}

template <int N, class T> INLINE Pack<T, N> repeat(T value) {
    Pack<T, N> pack;
    UNROLL for (int i = 0; i < N; i++) pack[i] = value;
    return pack;
}

// Divides numbers under 2³¹ by a multiplication.
struct Divisor { u32 magic, shift; };

INLINE u32 operator/(int dividend, Divisor by) { return (multiply_high(dividend, by.magic) + dividend) >> by.shift; }

INLINE int at_most(int value, int limit) { return value < limit ? value : limit; }

template <class T> INLINE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b || a != a ? a : b; }

// Named as the core names them. Integers wrap.
namespace op {

#define UNARY(NAME, ...) template <class T> INLINE T NAME(T x) { __VA_ARGS__; }
#define BINARY(NAME, ...) template <class T> INLINE T NAME(T a, T b) { __VA_ARGS__; }

BINARY(Add, if constexpr (is_float<T>) return a + b; else return T(u64(a) + u64(b)))
BINARY(Sub, if constexpr (is_float<T>) return a - b; else return T(u64(a) - u64(b)))
BINARY(Mul, if constexpr (is_float<T>) return a * b; else return T(u64(a) * u64(b)))
BINARY(Max, return larger(a, b))
BINARY(Min, return smaller(a, b))
BINARY(And, return a & b)
BINARY(Or, return a | b)
BINARY(Xor, return a ^ b)
BINARY(ShiftLeft, return u64(b) < 64 ? T(u64(a) << b) : T(0))
BINARY(ShiftRight, return u64(b) < 8 * sizeof(T) ? T(a >> b) : T(a < 0 ? -1 : 0))

// The lowest signed integer over −1 overflows, so −1 is no divisor.
BINARY(Div,
    if constexpr (is_float<T>) return a / b;
    else return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? Sub(T(0), a) : T(a / b))
BINARY(Rem,
    if constexpr (is_float<T>) return fmod(a, b);
    else return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b))
BINARY(Mod,
    T rest = Rem(a, b);
    if constexpr (is_float<T>) if (rest == 0) return copysign(T(0), b);
    return rest != 0 && (rest < 0) != (b < 0) ? Add(rest, b) : rest)

template <class T> INLINE T Pow(T a, T b) {
    if constexpr (is_float<T>) return pow(a, b);
    else {
        if (b < 0 && a != 1 && a != T(-1)) return 0;
        T power = 1;
        for (u64 exponent = b < 0 ? 0 - u64(b) : u64(b); exponent > 0; exponent >>= 1, a = Mul(a, a))
            if (exponent & 1) power = Mul(power, a);
        return power;
    }
}

template <class T> INLINE bool Equal(T a, T b) { return a == b; }
template <class T> INLINE bool Less(T a, T b) { return a < b; }
template <class T> INLINE bool LessOrEqual(T a, T b) { return a <= b; }
template <class T> INLINE T Select(bool condition, T a, T b) { return condition ? a : b; }

UNARY(Neg, if constexpr (is_float<T>) return -x; else return Sub(T(0), x))
UNARY(Abs, if constexpr (is_float<T>) return fabs(x); else return x < 0 ? Neg(x) : x)
UNARY(Sign, return x != x ? x : T((x > 0) - (x < 0)))
UNARY(Not, if constexpr (same<T, bool>) return !x; else return ~x)
UNARY(Floor, return floor(x))
UNARY(Ceil, return ceil(x))
UNARY(Round, return rint(x))
UNARY(Reciprocal, return 1 / x)
UNARY(Sqrt, return sqrt(x))
UNARY(Exp, return exp(x))
UNARY(Log, return log(x))
UNARY(Sin, return sin(x))
UNARY(Cos, return cos(x))
UNARY(Tan, return tan(x))
UNARY(Asin, return asin(x))
UNARY(Acos, return acos(x))
UNARY(Atan, return atan(x))
UNARY(Sinh, return sinh(x))
UNARY(Cosh, return cosh(x))
UNARY(Tanh, return tanh(x))
UNARY(Asinh, return asinh(x))
UNARY(Acosh, return acosh(x))
UNARY(Atanh, return atanh(x))
UNARY(Erf, return erf(x))
UNARY(Sigmoid, return 1 / (1 + exp(-x)))
UNARY(Softplus, return larger(x, T(0)) + log1p(exp(-fabs(x))))
UNARY(Silu, return x * Sigmoid(x))
UNARY(Gelu, return x * (erfc(x * T(-0.70710678118654752)) / 2))
UNARY(GeluTanh, return x * Sigmoid(x * (T(1.5957691216057308) + T(0.07135481627260025) * x * x)))
template <class T> INLINE T Clamp(T x, float low, float high) { return smaller(larger(x, T(low)), T(high)); }
template <class T> INLINE T LeakyRelu(T x, float slope) { return x < 0 ? x * slope : x; }
UNARY(HardSwish, return x * Clamp(x * T(1.0 / 6) + T(0.5), 0, 1))

}  // namespace op

// For results that are rounded to float16 next, which hides errors of a few millionths.
namespace quick {

INLINE float Sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(-LOG2_E * x)); }
INLINE float Silu(float x) { return x * Sigmoid(x); }
INLINE float GeluTanh(float x) { return x * Sigmoid(x * (1.5957691f + 0.071354816f * x * x)); }

// The normal distribution's tail is formula 7.1.25 of Abramowitz and Stegun, within 1.3e-5.
INLINE float Gelu(float x) {
    float t = quick_reciprocal(1 + 0.33267f * fabs(x));
    float tail = t * (0.1740121f + t * (-0.0479399f + t * 0.3739278f)) * quick_exp2(-0.5f * LOG2_E * x * x);
    return x * (x < 0 ? tail : 1 - tail);
}

}  // namespace quick
