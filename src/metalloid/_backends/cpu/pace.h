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

struct Pace {
    uint halvings;  // of the pool's size, to give the most workers
    int on_trial;   // the change in `halvings` that is being tried
    int last_tried;
    uint windows;   // since the last trial began or ended
    uint patience;  // the windows between two trials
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
        on_trial ? judge(time) : wait(pool, time);
    }

private:
    void wait(const Pool& pool, float time) {
        settled[windows++ % 2] = time;
        if (windows < larger(patience, trial_windows)) return;
        on_trial = halvings == 0 ? 1 : workers(pool) == 1 ? -1 : -last_tried;
        halvings += on_trial, windows = 0;
    }

    void judge(float time) {
        tried = windows++ ? smaller(tried, time) : time;
        if (windows < trial_windows) return;
        if (tried < worth_a_change * smaller(settled[0], settled[1])) {
            patience = 0, last_tried = -on_trial;  // so that the next trial goes on the same way
        } else {
            patience = smaller(4 * larger(patience, trial_windows), longest_patience);
            halvings -= on_trial, last_tried = on_trial;
        }
        on_trial = windows = 0;
    }
};
