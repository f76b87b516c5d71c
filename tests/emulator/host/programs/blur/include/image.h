#ifndef IMAGE_H
#define IMAGE_H

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__
#else
#define HOST_DEVICE
#endif

typedef struct {
  int width, height;
  unsigned char *pixels;
} Image;

static inline HOST_DEVICE int clampTo(int value, int size) { return value < 0 ? 0 : value >= size ? size - 1 : value; }

#ifdef __cplusplus
extern "C" {
#endif
Image makeCheckerboard(int width, int height);
#ifdef __cplusplus
}
void blur(Image &image);
void invert(Image &image);
#endif
#endif
