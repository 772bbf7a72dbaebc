// Paired measurement: two measurements alternate, so that drift affects both equally.

export function computeMedian(values: number[]): number {
  const middle = values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
  if (middle === undefined) throw new Error("there are no samples");
  return middle;
}

/** Runs a batch of calls, and returns the milliseconds per call. */
export type Measurement = () => number | Promise<number>;

interface Sample {
  first: number;
  second: number;
}

export interface PairResult extends Sample {
  /** The median over the rounds of second / first. */
  ratio: number;
  /** The median over the rounds of second - first. */
  difference: number;
}

export async function measurePair(
  first: Measurement,
  second: Measurement,
  roundCount: number,
  warmupCount: number = 3,
): Promise<PairResult> {
  const samples: Sample[] = [];
  // Negative rounds are discarded as warm-up. The order alternates between rounds.
  for (let round = -warmupCount; round < roundCount; round++) {
    const sample =
      round % 2 === 0
        ? { second: await second(), first: await first() }
        : { first: await first(), second: await second() };
    if (round >= 0) samples.push(sample);
  }
  return {
    first: computeMedian(samples.map((sample) => sample.first)),
    second: computeMedian(samples.map((sample) => sample.second)),
    ratio: computeMedian(samples.map((sample) => sample.second / sample.first)),
    difference: computeMedian(samples.map((sample) => sample.second - sample.first)),
  };
}

export function timeCalls(count: number, call: (index: number) => unknown): number {
  const start = performance.now();
  for (let index = 0; index < count; index++) call(index);
  return (performance.now() - start) / count;
}

export function formatDuration(milliseconds: number): string {
  const isShort = Math.abs(milliseconds) < 1;
  const value = isShort ? milliseconds * 1000 : milliseconds;
  return `${Number(value.toPrecision(3))} ${isShort ? "µs" : "ms"}`;
}

export function formatPercent(fraction: number): string {
  return `${(100 * fraction).toFixed(1)}%`;
}

/** Prints a Markdown table row. */
export function printRow(label: string, ...cells: string[]): void {
  console.log(`| ${label.padEnd(52)} | ${cells.map((cell) => cell.padStart(9)).join(" | ")} |`);
}

export function printHeading(label: string, ...cells: string[]): void {
  console.log();
  printRow(label, ...cells);
  printRow("-".repeat(52), ...cells.map(() => `${"-".repeat(8)}:`));
}
