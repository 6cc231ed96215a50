// Downloads and holds the JPEG frames of one item.

import { postRequest } from "../api.js";

const HEADER_BYTES = 20; // start and end as float64, and the JPEG's size as uint32
const MAX_FRAME_COUNT = 600;
export const TIME_TOLERANCE = 0.001;

export class FrameBuffer {
  /** @type {Frame[]} */
  #frames = [];

  /** @param {number} itemIndex */
  constructor(itemIndex) {
    this.itemIndex = itemIndex;
  }

  /**
   * Returns the frame at `time`. Unless `isExact`, a frame also stands for those skipped after it.
   * @param {number} time
   * @param {boolean} isExact
   */
  findFrame(time, isExact) {
    const limit = time + TIME_TOLERANCE;
    return this.#frames.findLast((frame) => frame.start <= limit && limit < (isExact ? frame.end : frame.strideEnd));
  }

  /**
   * Returns the time up to which playback from `time` requires no download.
   * @param {number} time
   */
  findBufferedEnd(time) {
    let end = time;
    for (let frame = this.findFrame(end, false); frame; frame = this.findFrame(end, false)) end = frame.strideEnd;
    return end;
  }

  /**
   * @param {number} start
   * @param {number} count
   * @param {number} stride
   */
  async download(start, count, stride) {
    const response = await postRequest("frames", { item: this.itemIndex, start, count, stride });
    const view = new DataView(await response.arrayBuffer());
    for (let offset = 0, requested = start; offset < view.byteLength;) {
      const size = view.getUint32(offset + 16, true);
      const jpeg = new Blob([new Uint8Array(view.buffer, offset + HEADER_BYTES, size)]);
      // In a corrupt file, the first decodable frame can follow the requested time.
      const frameStart = Math.min(view.getFloat64(offset, true), requested + TIME_TOLERANCE);
      const end = Math.max(view.getFloat64(offset + 8, true), requested + 1.01 * TIME_TOLERANCE);
      requested = Math.max(end, requested + stride);
      this.#frames.push({ start: frameStart, end, strideEnd: requested, jpeg });
      offset += HEADER_BYTES + size;
    }
    this.#frames = this.#frames.slice(-MAX_FRAME_COUNT);
  }
}
