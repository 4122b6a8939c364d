// A block folds LANES packs of results. SLICES threads share the terms of each, and then meet in shared memory.

constexpr int LANES = THREADS / SLICES;

// What some terms come to, and which of them is the extreme.
struct Partial {
    Pack<Term, WIDTH> value;
    Pack<int, WIDTH> index;
};

INLINE void merge(Partial& into, const Partial& other) {
    UNROLL for (int k = 0; k < WIDTH; k++) {
        Term x = into.value[k], y = other.value[k], both = combine(x, y);
        auto wins = [&](Term term) { return term == both || term != term; };
        if (FINDS_INDEX && wins(y) && (!wins(x) || other.index[k] < into.index[k])) into.index[k] = other.index[k];
        into.value[k] = both;
    }
}

INLINE void run(const Arguments& a) {
    // Neighbouring threads read neighbouring memory.
    int lane = TERMS_ARE_NEAR ? thread_index() / SLICES : thread_index() % LANES;
    int slice = TERMS_ARE_NEAR ? thread_index() % SLICES : thread_index() / LANES;
    int own_place = (block_index() * LANES + lane) * WIDTH, place = at_most(own_place, a.results - WIDTH);
    await_previous_kernel();
    Partial partial{repeat<WIDTH>(identity()), repeat<WIDTH>(a.terms)};
    _Pragma("unroll 4") for (int term = slice; term < a.terms; term += SLICES)
        merge(partial, {TERMS_ARE_NEAR ? input(a, place, term) : input(a, term, place), repeat<WIDTH>(term)});

    auto* partials = reinterpret_cast<Partial*>(shared_memory()) + thread_index();
    UNROLL for (int apart = SLICES / 2; apart > 0; apart /= 2) {
        if (slice >= apart && slice < 2 * apart) *partials = partial;
        sync_block();
        if (slice < apart) merge(partial, partials[TERMS_ARE_NEAR ? apart : apart * LANES]);
    }
    if (slice > 0 || own_place != place) return;
    Pack<Head, WIDTH> result;
    UNROLL for (int k = 0; k < WIDTH; k++)
        result[k] = FINDS_INDEX ? Head(partial.index[k]) : Head(MEAN ? partial.value[k] / a.terms : partial.value[k]);
    write(a, 0, place, tail(a, 0, place, result));
}
