// Finds by trial how many workers a replay's small dispatches are best shared among.
//
// No one dispatch's time can tell. Sharing it out moves its data to other cores, for which the dispatches after it
// pay, and what that costs differs fourfold from one pair of cores to another. So whole turns of a loop are timed.
#pragma once

#include "pool.h"

constexpr long shortest_window = 150'000;
constexpr uint trial_windows = 3;  // the first of which wakes the workers and moves the data
constexpr uint longest_patience = 256;
constexpr float worth_a_change = 0.97f;
constexpr float hopeless = 1.5f;

// It tries each other number of workers in turn, since halving them may change nothing where a quarter would win.
struct Pace {
    uint halvings;    // of the pool's size, to give the most workers
    uint settled_at;  // differs from `halvings` during a trial
    uint next_trial;  // in halvings
    uint windows;     // since the last trial began or ended
    uint patience;    // the windows between two trials
    uint turns, turns_wanted;
    float settled[2], tried;  // nanoseconds a turn
    long spent, since;

    uint workers(const Pool& pool) const { return ((pool.size - 1) >> halvings) + 1; }
    void resume(long time) { since = time; }
    void pause(long time) { spent += time - since, since = time; }

    void end_turn(const Pool& pool) {
        if (++turns < turns_wanted || pool.size == 1) return;
        pause(now(pool));
        if (spent < shortest_window) return void(turns_wanted = turns + turns / 2 + 1);
        const float time = float(spent) / turns;
        turns_wanted = shortest_window / time + 1, turns = spent = 0;
        halvings != settled_at ? judge(time) : wait(pool, time);
    }

private:
    void wait(const Pool& pool, float time) {
        settled[windows++ % 2] = time;
        if (windows < larger(patience, trial_windows)) return;
        const uint levels = 33 - __builtin_clz(pool.size - 1);
        do {
            next_trial = (next_trial + 1) % levels;
            if (!next_trial) patience = smaller(4 * larger(patience, trial_windows), longest_patience);
        } while (next_trial == settled_at);
        halvings = next_trial, windows = 0;
    }

    void judge(float time) {
        const float best = smaller(settled[0], settled[1]);
        tried = windows++ ? smaller(tried, time) : time;
        if (windows < trial_windows && (windows < 2 || tried < hopeless * best)) return;
        if (tried < worth_a_change * best) settled_at = halvings, patience = 0;
        halvings = settled_at, windows = 0;
    }
};
