#include "lexer.h"

namespace feedline::json {
namespace {

class Surveyor {
 public:
  explicit Surveyor(const SurveyScope& scope)
      : scope_(scope), lexer_(scope.max_depth), tallies_(1), places_(1) {}

  std::deque<Tally> survey(const Spans& records) {
    for (size_t row = 0; row < records.size() && keys_ <= scope_.max_keys; ++row) {
      if (check_syntax(lexer_, records[row])) continue;
      lexer_.start(records[row]);
      try {
        if (lexer_.peek() == '{') value(0);
      } catch (const Stop&) {  // A key is not text, or there are too many. Reading reports it.
      }
    }
    return std::move(tallies_);
  }

 private:
  struct Place {
    std::string path;  // Lists add nothing to it.
    bool opaque = false;
    size_t items = 0;      // the number of the place for its lists' items, once there is one
    size_t successor = 0;  // the place of the key that came after its own last time
    std::unordered_map<Bytes, size_t> by_key;
  };

  void value(size_t number) {
    const Token token = lexer_.next();
    Tally& tally = tallies_[number];
    Place& place = places_[number];
    ++tally.counts[static_cast<size_t>(token)];
    if (tally.first == Token::Null) tally.first = token;
    if (token == Token::Number) {
      const Number found = lexer_.number();
      tally.fractions |= !found.integer;
      tally.large |= !found.exact || found.digits >= kExactInDouble;
    } else if (place.opaque || token < Token::List) {
      lexer_.skip<false>();
    } else if (token == Token::List) {
      if (!place.items) place.items = add(number, std::nullopt, place.path, false);
      lexer_.list([&] { value(place.items); });
    } else {
      size_t none = 0, *expected = &none;
      lexer_.object([&] {
        const Bytes key = lexer_.string();
        if (!*expected || tallies_[*expected].key != key) *expected = member(number, key);
        const size_t child = *expected;
        expected = child ? &places_[child].successor : &none;
        lexer_.colon();
        child ? value(child) : lexer_.skip<false>();
      });
    }
  }

  // The place for a key of an object, or 0 if the key is out of scope.
  size_t member(size_t parent, Bytes key) {
    Place& place = places_[parent];
    if (const auto found = place.by_key.find(key); found != place.by_key.end())
      return found->second;
    if (!parent && scope_.keys && !scope_.keys->contains(key)) return 0;
    if (keys_++ > scope_.max_keys) throw Stop{Problem::UnknownKey, nullptr};
    // A path is only compared with the opaque ones, so where there are none it is not built.
    const bool compared = scope_.opaque && !scope_.opaque->empty();
    std::string path = !compared ? "" : (parent ? place.path + '/' : "").append(key);
    const bool opaque = !scope_.opaque || scope_.opaque->contains(path);
    const size_t child = add(parent, std::string(key), std::move(path), opaque);
    place.by_key.emplace(*tallies_[child].key, child);
    return child;
  }

  size_t add(size_t parent, std::optional<std::string> key, std::string path, bool opaque) {
    tallies_.push_back({parent, std::move(key)});
    places_.push_back({std::move(path), opaque, 0, 0, {}});
    return tallies_.size() - 1;
  }

  const SurveyScope& scope_;
  Lexer lexer_;
  std::deque<Tally> tallies_;  // A deque's items stay where they are as it grows.
  std::deque<Place> places_;
  size_t keys_ = 0;
};

}  // namespace

std::deque<Tally> survey(const Spans& records, const SurveyScope& scope) {
  return Surveyor(scope).survey(records);
}

}  // namespace feedline::json
