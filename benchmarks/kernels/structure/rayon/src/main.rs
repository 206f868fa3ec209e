//! on_rayon SERIAL ITEMS: serial units of work, and then items of one unit each.
use rayon::prelude::*;
use std::hint::black_box;

fn work(units: u64) {
    black_box((0..units * 250_000).fold(black_box(2.0_f64), |x, _| (x + 2.0).sqrt()));
}

fn main() {
    let numbers: Vec<u64> = std::env::args().skip(1).map(|word| word.parse().unwrap()).collect();
    work(numbers[0]);
    (0..numbers[1] as usize).into_par_iter().with_max_len(1).for_each(|_| work(1));
}
