// Mirror spheres on a chequered floor. Rows of sky cost almost nothing and rows of spheres a lot, so
// the first rows say little about the rest: pascal_sample spreads its picks over the whole image.
//
//   raytracer SIZE [IMAGE.ppm]
#include <pascalops.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

struct Vec {
    double x, y, z;
    Vec operator+(Vec o) const { return {x + o.x, y + o.y, z + o.z}; }
    Vec operator-(Vec o) const { return {x - o.x, y - o.y, z - o.z}; }
    Vec operator*(double s) const { return {x * s, y * s, z * s}; }
    double dot(Vec o) const { return x * o.x + y * o.y + z * o.z; }
    Vec unit() const { return *this * (1 / std::sqrt(dot(*this))); }
};

struct Sphere {
    Vec centre, colour;
};

const double RADIUS = 0.42, FLOOR = -1, NEAR = 1e-6;
const Vec LIGHT = Vec{0, 1, -0.6}.unit();

// The nearest thing that the ray hits: a sphere, or else the floor, or else nothing at infinity.
double hit(const std::vector<Sphere> &scene, Vec from, Vec along, const Sphere **found) {
    double nearest = along.y < 0 ? (FLOOR - from.y) / along.y : INFINITY;
    *found = nullptr;
    if (along.y >= 0 && from.y > FLOOR + 2 * RADIUS) return nearest;
    for (const Sphere &sphere : scene) {
        Vec offset = sphere.centre - from;
        double middle = offset.dot(along), inside = middle * middle - offset.dot(offset) + RADIUS * RADIUS;
        double distance = inside > 0 ? middle - std::sqrt(inside) : -1;
        if (distance > NEAR && distance < nearest) nearest = distance, *found = &sphere;
    }
    return nearest;
}

Vec trace(const std::vector<Sphere> &scene, Vec from, Vec along, int bounces) {
    const Sphere *sphere, *shadow;
    double distance = hit(scene, from, along, &sphere);
    if (distance > 60) return Vec{0.55, 0.7, 1} * (1 - 0.5 * along.y);
    Vec point = from + along * distance;
    Vec normal = sphere ? (point - sphere->centre).unit() : Vec{0, 1, 0};
    bool dark = (std::lround(point.x) + std::lround(point.z)) % 2;
    Vec colour = sphere ? sphere->colour : Vec{1, 1, 1} * (dark ? 0.3 : 0.9);
    hit(scene, point, LIGHT, &shadow);
    colour = colour * (0.2 + (shadow ? 0 : 0.8 * std::max(normal.dot(LIGHT), 0.0)));
    if (!bounces) return colour;
    return colour * 0.65 + trace(scene, point, along - normal * (2 * along.dot(normal)), bounces - 1) * 0.35;
}

int main(int argc, char **argv) {
    int size = argc > 1 ? std::atoi(argv[1]) : 600;
    std::vector<Sphere> scene;
    for (int x = -3; x <= 3; x++)
        for (int z = 3; z <= 8; z++)
            scene.push_back({{1.1 * x, FLOOR + RADIUS, 1.1 * z}, {0.3 + 0.2 * std::abs(x), 0.1 * z, 0.4}});
    std::vector<Vec> image(size * size);

#ifdef FIXED_SHARES  // the mistake that test_raytracer_with_fixed_shares shows
#pragma omp parallel for schedule(static)
#else
#pragma omp parallel for schedule(dynamic)
#endif
    for (int row = 0; row < size; row++) {
        if (!pascal_sample(1, row, size)) continue;
        for (int column = 0; column < size; column++) {
            Vec along{(column + 0.5) / size - 0.5, 0.5 - (row + 0.5) / size, 0.8};
            image[row * size + column] = trace(scene, {0, 0.4, 0}, along.unit(), 6);
        }
        pascal_stop(1);
    }
    if (pascal_truncated()) return 0;

    // The scene is its own mirror image, so the picture must be too.
    double asymmetry = 0, brightness = 0;
    for (int pixel = 0; pixel < size * size; pixel++) {
        asymmetry += std::fabs(image[pixel].x - image[pixel / size * size + size - 1 - pixel % size].x);
        brightness += image[pixel].x;
    }
    if (FILE *file = argc > 2 ? std::fopen(argv[2], "wb") : nullptr) {
        std::fprintf(file, "P6 %d %d 255\n", size, size);
        for (Vec pixel : image)
            for (double channel : {pixel.x, pixel.y, pixel.z}) std::fputc(int(255 * std::min(channel, 1.0)), file);
        std::fclose(file);
    }
    bool correct = asymmetry < 1e-3 * brightness;
    std::printf("size %d: %s\n", size, correct ? "correct" : "not symmetric");
    return !correct;
}
