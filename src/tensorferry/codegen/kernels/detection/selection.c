/* Non-maximum suppression. Scores are of ${TYPE}, and a box is two opposite corners. */
#include "common.h"

TF_INLINE float shared_length(const float *a, const float *b) {
    const float a_low = a[0] < a[2] ? a[0] : a[2], a_high = a[0] < a[2] ? a[2] : a[0];
    const float b_low = b[0] < b[2] ? b[0] : b[2], b_high = b[0] < b[2] ? b[2] : b[0];
    return (a_high < b_high ? a_high : b_high) - (a_low > b_low ? a_low : b_low);
}

TF_INLINE int boxes_overlap(const float *a, const float *b, float most) {
    const float height = shared_length(a, b), width = shared_length(a + 1, b + 1);
    if (!(height > 0 && width > 0)) return 0;
    const float shared = height * width, areas = fabsf((a[2] - a[0]) * (a[3] - a[1])) + fabsf((b[2] - b[0]) * (b[3] - b[1]));
    return shared / (areas - shared) > most;
}

/* Of equal scores, the earlier anchor comes first. */
TF_INLINE int ranks_before(const ${TYPE} *scores, int stride, int32_t a, int32_t b) {
    return scores[a * stride] > scores[b * stride] || (scores[a * stride] == scores[b * stride] && a < b);
}

TF_INLINE void sift_down(const ${TYPE} *scores, int stride, int32_t *heap, int size, int place) {
    const int32_t anchor = heap[place];
    for (int child = 2 * place + 1; child < size; place = child, child = 2 * place + 1) {
        child += child + 1 < size && ranks_before(scores, stride, heap[child + 1], heap[child]);
        if (!ranks_before(scores, stride, heap[child], anchor)) break;
        heap[place] = heap[child];
    }
    heap[place] = anchor;
}

/* The score that a candidate must beat to enter the list. */
TF_INLINE float entry_score(const struct selection *p, const ${TYPE} *scores, const int64_t *anchors,
                            const int64_t *classes, int count) {
    if (count < p->total) return p->least_score;
    return p->is_sorted ? (float)scores[anchors[count - 1] * p->classes + classes[count - 1]] : INFINITY;
}

/* Adds one class to the list, and gives its new length. A heap orders only as many candidates as are looked at.
   Those that are kept go into the end of the heap's memory, which it gives up as it shrinks. */
TF_INLINE int select_class(const struct selection *p, const float *boxes, const ${TYPE} *scores, int32_t *heap,
                           int64_t *anchors, int64_t *classes, int count, int kind) {
    const ${TYPE} *own = scores + kind;
    const float least = entry_score(p, scores, anchors, classes, count);
    int size = 0, kept = 0;
    for (int i = 0; i < p->anchors; i++)
        if ((float)own[i * p->classes] > least) heap[size++] = i;
    for (int i = size / 2 - 1; i >= 0; i--) sift_down(own, p->classes, heap, size, i);
    int32_t *const end = heap + size;
    for (int seen = 0; size && seen < p->candidates && kept < p->per_class; seen++) {
        const int32_t anchor = heap[0];
        const ${TYPE} score = own[anchor * p->classes];
        if (!((float)score > entry_score(p, scores, anchors, classes, count))) break;
        heap[0] = heap[--size];
        sift_down(own, p->classes, heap, size, 0);
        int other = kept;
        while (other && !boxes_overlap(boxes + 4 * p->sets * anchor, boxes + 4 * p->sets * end[-other], p->overlap)) other--;
        if (other) continue;
        end[-++kept] = anchor;
        count += count < p->total;
        int place = count - 1;
        for (; p->is_sorted && place && score > scores[anchors[place - 1] * p->classes + classes[place - 1]]; place--)
            anchors[place] = anchors[place - 1], classes[place] = classes[place - 1];
        anchors[place] = anchor, classes[place] = kind;
    }
    return count;
}

/* A row is an image. */
TF_INLINE void select_boxes(const struct selection *p, const float *boxes, const ${TYPE} *scores, void *heap,
                            int64_t *anchors, int64_t *classes, int64_t *counts, int first_row, int end_row) {
    for (int image = first_row; image < end_row; image++) {
        int64_t *const own_anchors = anchors + image * p->total, *const own_classes = classes + image * p->total;
        int count = 0;
        for (int kind = 0; kind < p->classes; kind++)
            if (kind != p->background)
                count = select_class(p, boxes + 4 * (image * p->anchors * p->sets + kind % p->sets),
                                     scores + image * p->anchors * p->classes, (int32_t *)heap, own_anchors, own_classes,
                                     count, kind);
        for (int i = count; i < p->total; i++) own_anchors[i] = own_classes[i] = 0;
        counts[image] = count;
    }
}

/* It has one row. */
TF_INLINE void true_first(const struct axis *s, const uint8_t *mask, int64_t *places, int first_row, int end_row) {
    for (int wanted = 1; wanted >= 0 && first_row < end_row; wanted--)
        for (int i = 0; i < s->count; i++)
            if ((mask[i] != 0) == wanted) *places++ = i;
}
